"""From a case's counted calls to what the checks and the reports get."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .. import virtual_gpu
from ..calls.conditions import Conditions
from ..calls.prepared import Request
from ..errors import CaseError
from ..records.measurement import CaseInfo
from ..records.metrics import (
    CompileMetrics,
    LeakMetrics,
    MemoryMetrics,
    Metrics,
    Observations,
    WorkMetrics,
)
from ..records.trace import Collective, Trace, Transfer
from . import metrics
from .description import with_kernels
from .kernels import kernel_metrics, kernels_of, triton_compiles
from .memory import MemoryReading
from .repeats import CountedCall

_ALIKE = 0.02  # a next call whose cost is so close to the first's needs no metrics of its own
_OTHER_STAGES = (
    "its prediction assumes that the ranks which it sends to or receives from are never late, so "
    "it leaves out a pipeline's bubble"
)


@dataclass(frozen=True)
class CaseReader:
    conditions: Conditions
    request: Request
    counted: CountedCall
    memory: MemoryReading
    next: CountedCall | None = None  # the call after it, if that finds another state
    draws: Sequence[CountedCall] = ()
    leak: LeakMetrics | None = None
    compiled: CompileMetrics | None = None

    def described(self, known: CaseInfo) -> CaseInfo:
        self._require_capturable()
        memory = self.memory
        forecast = self.counted.forecast
        summary = replace(
            self.counted.summary,
            peak_bytes=memory.peak_bytes,
            timeline_mib=memory.timeline_mib,
            lanes=forecast.lanes() if forecast else None,
        )
        case = replace(known, trace=summary, memory=memory.use, counts=self.counted.counts)
        if forecast:
            case = self._with_prediction(case)
        if "kernel" in self.request.checks:
            shares = forecast.kernel_shares() if forecast else None
            case = with_kernels(case, kernels_of(self._traces, self.request.winners, shares))
        return replace(case, observations=Observations(self._metrics(case)))

    @property
    def _traces(self) -> list[Trace]:
        return [call.trace for call in (self.counted, self.next) if call]

    def _with_prediction(self, case: CaseInfo) -> CaseInfo:
        assert self.counted.forecast
        gpu = virtual_gpu.target()
        has_peers = any(each.kind == "p2p" for each in self.counted.trace.of_kind(Transfer))
        return replace(
            case,
            predicted=self.counted.forecast.prediction(self.memory.use.reserved_bytes or 0),
            peak_gbps=gpu.link_gbps if self.conditions.options.group > 1 else gpu.bandwidth_gbps,
            notes=(_OTHER_STAGES,) if has_peers else (),
        )

    def _require_capturable(self) -> None:
        waits = metrics.waits_in(self.counted.trace)
        if waits and self.conditions.options.graph and self.conditions.device.is_virtual:
            operator, line = waits[0]
            raise CaseError(
                f"a graph can't capture it, since {operator} at {line} waits for the device. "
                "Take that out of the call, or leave graph=True out"
            )

    def _metrics(self, case: CaseInfo) -> Metrics:
        checks = self.request.checks
        trace = self.counted.trace
        expected = self.request.expected
        is_on_ranks = self.conditions.options.group > 1
        communicates = any(trace.of_kind(Collective)) or is_on_ranks or expected.comm
        compiled = self.compiled and replace(self.compiled, triton=triton_compiles(self._traces))
        return Metrics(
            leak=self.leak if "leak" in checks else None,
            compile=compiled if "compile" in checks else None,
            work=self._work_metrics() if "work" in checks else None,
            comm=metrics.comm_metrics(trace) if "comm" in checks and communicates else None,
            kernel=kernel_metrics(case.kernels, expected) if "kernel" in checks else None,
            memory=self._memory_metrics() if "memory" in checks else None,
            syncs=metrics.sync_metrics(metrics.waits_in(trace)) if "syncs" in checks else None,
        )

    def _work_metrics(self) -> WorkMetrics:
        work = metrics.judged_work(self.counted, self.draws)
        if self.draws or not self.next:
            return work
        if math.isclose(self.next.judged_us, self.counted.judged_us, rel_tol=_ALIKE):
            return work
        return replace(work, next_call=metrics.judged_work(self.next))

    def _memory_metrics(self) -> MemoryMetrics:
        memory = self.memory
        own = MemoryMetrics(memory.peak_bytes, heap_bytes=0)
        if memory.use.capacity_bytes:
            total = memory.use.before_bytes + memory.peak_bytes
            unreached = self.counted.trace.unreached_bytes
            own = replace(own, total_bytes=total, unreached_bytes=unreached)
        return metrics.with_holdings(own, memory.use, self.draws)
