"""A case that is one optimizer step of a loop. It is counted as it runs, and never repeated."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..calls.call import Call
from ..calls.conditions import Conditions
from ..calls.prepared import Request
from ..counting.engine import CountedCase
from ..counting.reading import CaseReader
from ..counting.repeats import CountedCall
from ..counting.step_recording import RecordedStep, record_step, run_steps
from ..counting.unseen_work import uncounted_work
from ..devices import target_software
from ..errors import CaseError
from ..names import name_of
from ..records.measurement import CaseInfo, Signature
from ..records.metrics import CompileMetrics
from ..records.row import Work
from ..units import listed

ONLY_ON_A_TARGET = (
    "{} runs only once, and a time needs many samples. Gate it on a target, as with "
    "--devperf-target=h100 or --devperf-target=cpu"
)
_COMPILES = "its first step is the one that compiles, which can't be counted; choose a later step"


class StepCase:
    def __init__(self, call: Call, conditions: Conditions, name: str = "") -> None:
        self._call = call
        self._conditions = conditions
        self._number = conditions.options.step or 1
        self._recorded: RecordedStep | None = None
        self.work = Work(name or name_of(call.fn), "none", (), group=conditions.options.group)
        self.value: Any = None  # the call never returns

    def run_once(self) -> None:
        self._call.prepare()
        run_steps(self._call, self._number)

    def record(self) -> RecordedStep:
        conditions = self._conditions
        if not conditions.target:
            raise CaseError(ONLY_ON_A_TARGET.format("a step"))
        if not self._recorded:
            with conditions.applied():
                device = conditions.device
                self._recorded = record_step(self._call, self._number, device, conditions.timeout)
        return self._recorded

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[CountedCase]:
        recording, reserved, leak = self.record()
        counted = CountedCall(recording, self._conditions)
        memory = counted.memory
        if memory.use.capacity_bytes:
            memory = memory._replace(use=replace(memory.use, reserved_bytes=reserved))
        compiled = CompileMetrics(graphs=0)
        reader = CaseReader(
            self._conditions, request, counted, memory, leak=leak, compiled=compiled
        )
        description = reader.described(self._known(counted))
        reads = counted.counts.made_up_reads
        note = f"its counts may depend on made-up values, which it reads at {listed(reads, 2)}"
        notes = (*description.notes, note) if reads else description.notes
        yield CountedCase(replace(description, notes=notes), counted.forecast)

    def _known(self, counted: CountedCall) -> CaseInfo:
        options = self._conditions.options
        units = {"tokens": options.tokens, "samples": options.samples}
        self.work = replace(self.work, flops=counted.counts.flops or None)
        compiles = self._number == 1 and counted.trace.runs_compiled_code
        return CaseInfo(
            work=self.work,
            signature=Signature(f"step {self._number}", "", "", "cold"),
            software=target_software(),
            probe_versions=(),
            first_call_seconds=0,
            call_seconds=0,
            batch_calls=1,
            whole_step=True,
            units={unit: count for unit, count in units.items() if count},
            doubt=_COMPILES if compiles else uncounted_work(counted, self._conditions),
        )
