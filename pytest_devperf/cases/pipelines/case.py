"""A pipeline as a case: its overlapped time is gated, and so is its overlap."""

import contextlib
import dataclasses
import json
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...calls.call import Call, Setup
from ...calls.conditions import Conditions
from ...calls.prepared import PreparedCase, Request
from ...calls.tensors import count_bytes, tensors_in
from ...counting.recorder import is_recording
from ...records.codec import encode
from ...records.files.writing import write_atomically
from ...records.readings import Block
from ...timing.engine import TimedCase
from ...units import significant
from ..callable_case import CallableCase
from ..case import WrappedCase
from .planning import HOST, Plan
from .schedule import Schedule, Values
from .step import Step

_LEAST_PAIRS = 3  # of samples, whose median ignores one outlier


@dataclass(frozen=True)
class PipelineResult:
    """What `devperf.pipeline` returns. The times and the timeline are None without --devperf."""

    values: Values  # by name, from the first run
    plan: Plan
    serial_seconds: float | None = None
    overlapped_seconds: float | None = None
    overlap_pct: float | None = None  # the share of the serial time that overlapping saves
    timeline: list[dict[str, Any]] | None = None  # each step's name, stream, start and end

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """For chrome://tracing and Perfetto. Without --devperf it has the streams and no steps."""
        streams = dict.fromkeys(step.stream for step in self.plan.steps)
        rows = {name: row for row, name in enumerate(streams)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": 0, "tid": row, "args": {"name": name}}
            for name, row in rows.items()
        ]
        for span in self.timeline or ():
            times = {"ts": span["start"] * 1e6, "dur": (span["end"] - span["start"]) * 1e6}
            row = rows[span["stream"]]
            events.append({"ph": "X", "name": span["name"], "pid": 0, "tid": row, **times})
        write_atomically(Path(path), [json.dumps({"traceEvents": events})])


class PipelineCase(WrappedCase):
    """Measures a pipeline as one callable, which can be switched to run in series."""

    def __init__(
        self, steps: Sequence[Step], inputs: Mapping[str, Any], conditions: Conditions, setup: Setup
    ) -> None:
        schedule = Schedule(steps, inputs)
        self.schedule = schedule
        self.in_series = False
        self.spans: list[tuple[Any, Any]] | None = None
        self.times: dict[str, Any] = {}
        self.device = conditions.device
        given = [*schedule.tensors("reads", "writes"), *inputs.values()]

        def pipeline() -> Values:
            if self.in_series or is_recording():
                return schedule.run_in_series()
            return schedule.run(self.device, self.spans)

        call = Call(pipeline, setup=setup, also_uses=(given, [step.fn for step in schedule.steps]))
        read = count_bytes([*schedule.tensors("reads"), *tensors_in(list(inputs.values()))])
        if conditions.options.read_bytes is None:
            options = dataclasses.replace(conditions.options, read_bytes=read)
            conditions = dataclasses.replace(conditions, options=options)
        self._callable = CallableCase(call, conditions, described_by=given)
        self._case = self._callable

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[PreparedCase]:
        with self._callable.prepared(request) as prepared:
            if request.timed and isinstance(prepared, TimedCase):
                yield _PreparedPipeline(prepared, self)
            else:
                yield prepared

    def outcome(self) -> PipelineResult:
        return PipelineResult(self.value, self.schedule.plan, **self.times)


class _PreparedPipeline(TimedCase):
    """Follows each block with a sample of the same steps in series."""

    def __init__(self, plain: TimedCase, case: PipelineCase) -> None:
        super().__init__(**vars(plain))
        self._case = case
        self._pairs: list[tuple[float, float]] = []  # serial, overlapped

    def block(self) -> Block:
        block = super().block()
        start = self._device.now()
        serial = self._serial_sample()
        self._pairs.append((serial, block.seconds))
        elapsed = significant(block.elapsed + self._device.now() - start, 3)
        return dataclasses.replace(block, serial=serial, elapsed=elapsed)

    def _sample(self) -> float:
        return self._sampler.settled_sample(core=len(self._pairs))

    def _serial_sample(self) -> float:
        self._case.in_series = True
        try:
            return self._sample()
        finally:
            self._case.in_series = False

    def details(self) -> dict[str, Any]:
        while len(self._pairs) < _LEAST_PAIRS:
            self._pairs.append((self._serial_sample(), self._sample()))
        serial, overlapped = map(statistics.median, zip(*self._pairs, strict=True))
        self._case.times = {
            "serial_seconds": significant(serial),
            "overlapped_seconds": significant(overlapped),
            "overlap_pct": round(100 * (1 - overlapped / serial), 1),
            "timeline": self._timeline(),
        }
        plan = encode(self._case.schedule.plan)
        return super().details() | {"pipeline": {**self._case.times, "plan": plan}}

    def _timeline(self) -> list[dict[str, Any]]:
        case = self._case
        device = self._device
        work = self.one_call()
        device.synchronize()
        # On ranks the group's clock stands still between exchanges.
        case.device = getattr(device, "own", device)
        origin = device.streams["compute"].record_event()
        origin.synchronize()
        began = case.device.now()
        spans = list[tuple[Any, Any]]()
        case.spans = spans
        try:
            work()
        finally:
            case.spans = None
        timeline = []
        for step, span in zip(case.schedule.plan.steps, spans, strict=True):
            start, end = (
                t - began if step.stream == HOST else origin.elapsed_time(t) / 1e3 for t in span
            )
            times = {"start": significant(start), "end": significant(end)}
            timeline.append({"name": step.name, "stream": step.stream, **times})
        return timeline
