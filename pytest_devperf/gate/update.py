"""Writing what a run found into the baselines folder."""

import collections
import dataclasses
from collections.abc import Sequence
from operator import methodcaller

from ..records.baseline import Baseline
from ..records.codec import decode
from ..records.result import Result
from ..store.baselines import BaselineStore
from ..store.tuning_table import TUNING, TunedKernel, table_path
from .renewal import next_baselines


def store_results(store: BaselineStore, results: Sequence[Result], drops: bool) -> list[Result]:
    """Write the baselines and tuning winners that have changed. The results come back marked."""
    baselines: dict[str, dict[str, Baseline]] = collections.defaultdict(dict)
    winners: dict[str, dict[str, TunedKernel]] = collections.defaultdict(dict)
    marked = []
    for result, entry in zip(results, next_baselines(results, drops), strict=True):
        assert result.measurement
        origin = result.origin
        if entry != result.baseline:
            baselines[origin.device_class][origin.key] = entry
        if winner := result.measurement.details.get("tuning", {}).get("entry"):
            winner = decode(TunedKernel, winner)
            winners[origin.device_class][winner.key] = winner
        marked.append(
            dataclasses.replace(result, recorded=entry != result.baseline or bool(winner))
        )
    for device_class, changed in baselines.items():
        store.update(device_class, changed)
    for device_class, tuned in winners.items():
        TUNING.change(table_path(store.folder, device_class), methodcaller("update", tuned))
    return marked
