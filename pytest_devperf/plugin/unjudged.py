"""The result of a case in a run that doesn't measure."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..gate.sampling import Sampling
from ..measure.case import Case
from ..measure.prepared import Request
from ..records.measurement import Measurement
from ..records.packing import PackedReadings
from ..records.result import Result
from ..stats import parameters as params
from .runtime import Runtime

REASON = "it is judged only with --devperf"
_FIGURES = {"row", "samples", "tflops", "speedup", "peak_memory_bytes", "bound"}
_FIGURES |= {"compute_utilization_pct", "bus_utilization_pct", "measurement"}


class Unjudged:
    """Stands for a `Result`. The case is measured, briefly, only if the test reads a figure.

    It is false, so that a test which guards its reading with `if devperf.result:` stays quick.
    """

    def __init__(
        self,
        plain: Result,
        runtime: Runtime,
        case: Callable[[], contextlib.AbstractContextManager[Case]] | None,
    ) -> None:
        """A case on ranks can't be measured by one of them, so it has no figures."""
        self._plain, self._runtime, self._case = plain, runtime, case

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"<Result of {self._plain.id}: {REASON}>"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._measured if name in _FIGURES else self._plain, name)

    @functools.cached_property
    def _measured(self) -> Result:
        if not self._case:
            return self._plain
        runtime, device = self._runtime, self._plain.origin.device
        with self._case() as case, case.prepared(Request(checks=("memory",))) as prepared:
            reading = Sampling(prepared, runtime.settings.max_time).take(params.FIRST_LOOK)
        seen = Measurement(prepared.description, PackedReadings([reading]))
        limits = runtime.limit(device, seen.description), runtime.compute_limit(device, seen)
        known = replace(self._plain, work=seen.description.work, measurement=seen)
        return replace(known, limit=limits[0], compute_limit=limits[1])
