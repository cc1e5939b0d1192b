"""Turn the records of runs into baselines, as --devperf-update would have on their machine."""

import argparse
import collections
import dataclasses
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from ..errors import InputError
from ..records.result import Result
from ..records.run import Run
from ..units import MOST_LISTED, counted
from ..verdicts.baselines.store import BaselineStore
from ..verdicts.baselines.update import accept, propose
from . import arguments


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_records(parser)
    parser.add_argument(
        "--baselines", type=Path, default="baselines", metavar="DIR", help="default: baselines"
    )
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases whose id holds this")


def run(options: argparse.Namespace) -> int:
    arguments.check_output("--baselines", options.baselines, options.records, folder=True)
    runs = arguments.read_records(options.records)
    store = BaselineStore(options.baselines)
    if any("against" in run.environment for run in runs):
        raise InputError(
            "a paired run's record has no probes, so it can't become a baseline; "
            "name the record of a run without --devperf-against"
        )
    fit, unfit = _pooled(runs, options.k, store)
    if not fit and not unfit:
        holding = f" whose id holds {options.k!r}" if options.k else ""
        raise InputError(f"the records have no measured case{holding}, so nothing was accepted")
    started = datetime.fromisoformat(runs[-1].started).timestamp()
    results = accept(store, propose(fit, drops=True), started, _commit(runs))
    unwritten = [result for result in results if result.recordable and result.not_recorded]
    if unwritten:
        raise InputError(unwritten[0].not_recorded)
    noisy = [result for result in results if not result.recordable]
    print(*_account([r for r in results if r.recordable], [*noisy, *unfit], store), sep="\n")
    return 0 if fit and not noisy else 1


def _commit(runs: list[Run]) -> str:
    """The one that they all measured, if there is one."""
    commits = {run.environment.get("commit") for run in runs}
    if len(commits) > 1 or any(run.environment.get("dirty") for run in runs):
        return ""
    commit = str(commits.pop())
    return commit if re.fullmatch("[0-9a-f]+", commit) else ""


def _pooled(runs: list[Run], text: str, store: BaselineStore) -> tuple[list[Result], list[Result]]:
    """Each case's latest result, with the processes of all the runs; and those unfit to store."""
    cases = collections.defaultdict(list)
    for result in (result for run in runs for result in run.results):
        if text in result.id and result.verdict != "skipped":
            cases[result.origin.device_class, result.origin.key].append(result)
    fit = []
    unfit = []
    for (device_class, key), results in cases.items():
        latest = results[-1]
        if not (latest.recordable and latest.measurement):
            unfit.append(latest)
            continue
        signature = latest.measurement.description.signature
        readings = []
        alike = (r.measurement for r in results if r.recordable and r.code == latest.code)
        for measurement in alike:
            if measurement and measurement.description.signature == signature:
                # A copy of a record must not count as another process.
                readings += [new for new in measurement.readings if new not in readings]
        stored = store.entries(device_class).get(key)
        baseline = (
            stored if stored and not stored.mismatch(latest.measurement.description) else None
        )
        # What settled the case holds only against the entry that the run had.
        confirmation = latest.confirmation if baseline == latest.baseline else None
        pooled = latest.with_readings(readings)
        fit.append(dataclasses.replace(pooled, baseline=baseline, confirmation=confirmation))
    return fit, unfit


def _account(results: list[Result], unfit: list[Result], store: BaselineStore) -> Iterator[str]:
    recorded = [result for result in results if result.recorded]
    yield from (f"accepted  {result.id}" for result in recorded[:MOST_LISTED])
    for result in unfit[:MOST_LISTED]:
        cause = result.not_recorded or "it failed, was below its floor, or ran under a tracer"
        yield f"left out  {result.id}: {result.reason if result.verdict == 'error' else cause}"
    alone = [r for r in recorded if r.measurement and len(r.measurement.readings) == 1]
    kept = sum(bool(result.baseline and result.baseline.processes > 1) for result in alone)
    if kept:
        yield f"A single process measured {counted(kept, 'case')}, so the old spread is kept."
    if len(alone) > kept:
        yield (
            f"A single process measured {counted(len(alone) - kept, 'case')}, now marked as having "
            'no measured spread ("processes": 1). Several records together give one.'
        )
    yield (
        f"Recorded {counted(len(recorded), 'baseline')} in {store.folder}; "
        f"{len(results) - len(recorded):,} needed no change, {len(unfit):,} left out."
    )
