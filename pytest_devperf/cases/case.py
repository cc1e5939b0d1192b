"""What all kinds of case share: from a first call to something that can be sampled."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from ..calls.prepared import PreparedCase, Request
from ..devices import heap, software, target_software
from ..devices.protocol import Device
from ..errors import Infeasible, as_repeat
from ..observing.call_counts import CallCounts
from ..observing.subject import Subject
from ..observing.unseen_work import doubt_about
from ..records.breakdown import Breakdown
from ..records.measurement import CaseInfo, Signature
from ..records.readings import Block
from ..records.row import Work
from ..timing.drift import DriftCheck
from ..timing.first_call import FirstCall
from ..timing.rotation import Rotation
from ..timing.sampler import Sampler
from ..timing.trace import Traced, trace_call
from ..units import format_seconds
from ..where.profiles import breakdown_of, save_profile
from .description import Kind, completed

_SLOW_CALL_SECONDS = 0.2  # warming up adds nothing to an operator that takes so long


class Case(Protocol):
    """Something to measure: a callable, a catalogue operator, a pipeline or a race."""

    work: Work  # as far as it is known yet
    value: Any  # what the test gets back, once the case has run

    def run_once(self) -> None:
        """Run it untimed."""

    def prepared(self, request: Request) -> contextlib.AbstractContextManager[PreparedCase]: ...


class WrappedCase:
    """A case that is prepared in its own way, and leaves all else to the one that it wraps."""

    _case: Case

    def __getattr__(self, name: str) -> Any:
        return getattr(self._case, name)


def check_call_time(seconds: float, request: Request, verb: str = "takes") -> None:
    if request.call_limit is not None and seconds > request.call_limit:
        limit = f"--devperf-max-time={request.call_limit:g}"
        raise Infeasible(f"one call {verb} {format_seconds(seconds)}, over {limit}")


@contextlib.contextmanager
def repeated(
    first: FirstCall, work: Work, signature: Signature, request: Request, kind: Kind = "callable"
) -> Iterator["LocalCase"]:
    """A prepared case that repeats the first call. The signature gets the real cache mode.

    One of torch's own operators neither compiles nor keeps state, so it needs fewer calls.
    """
    conditions = first.conditions
    device = conditions.device
    is_builtin = kind == "torch"
    heap.settle()
    device.expect_streams(first.reach.device_streams)
    with contextlib.ExitStack() as stack:
        stack.enter_context(conditions.repeating())
        stack.enter_context(first.repeatable())
        wanted = conditions.options.cache if request.timed else "warm"
        rotation = Rotation(first, wanted, usual=request.cache)
        stack.enter_context(heap.large_blocks_fresh())
        sampler = Sampler(rotation, device, graph=conditions.options.graph)
        seconds = _warm_up(first, sampler, request, is_builtin)
        counts = CallCounts(first, rotation)
        traced, drift = _early_call(first, rotation, counts, request, seconds, is_builtin)
        subject = Subject(first, rotation, sampler, request, traced, counts, is_builtin)
        observations = subject.observations()
        cache = rotation.cache if request.timed else request.cache or conditions.options.cache
        description = CaseInfo(
            work=work,
            signature=dataclasses.replace(signature, cache=cache),
            software=target_software() if conditions.target else software(device),
            probe_versions=device.probe_versions,
            first_call_seconds=first.seconds,
            call_seconds=seconds,
            batch_calls=sampler.batch_calls,
            trace=traced.trace if traced else None,
            profiler_lingers=device.profiler_lingers,
            observations=observations,
            fingerprint=subject.fingerprint() if request.fingerprint else None,
        )
        description = completed(description, first, subject, counts, request, kind)
        if kind != "torch" and request.thorough:
            with as_repeat():
                doubt = doubt_about(first, rotation, counts.counted, description)
            description = dataclasses.replace(description, doubt=doubt)
        yield LocalCase(description, sampler, rotation, device, drift, is_builtin)


def _warm_up(first: FirstCall, sampler: Sampler, request: Request, is_builtin: bool) -> float:
    """Returns about how long a call takes."""
    is_slow = first.seconds > _SLOW_CALL_SECONDS
    # An accelerator's first call also loads its kernels, and so tells nothing of the rest.
    is_slow_operator = is_builtin and is_slow and not first.conditions.device.loads_lazily
    seconds = first.seconds if is_slow_operator or not request.timed else sampler.warm_up()
    if request.timed:
        check_call_time(seconds, request)
    if request.batch_calls:
        sampler.match_batches(request.batch_calls)
    return seconds


def _early_call(
    first: FirstCall,
    rotation: Rotation,
    counts: CallCounts,
    request: Request,
    seconds: float,
    is_builtin: bool,
) -> tuple[Traced | None, DriftCheck | None]:
    """The trace of one call, and the check that holds late calls against it."""
    conditions = first.conditions
    if conditions.target and conditions.comm:
        with as_repeat():
            rotation.one_call()()  # DDP rebuilds its buckets in its second step
    if not request.thorough:
        return None, None
    own_trace = counts.trace if conditions.target else None
    if is_builtin:
        call = rotation.one_call()
        traced = own_trace(call) if own_trace else trace_call(call, conditions.device)
        return traced, None
    with counts.with_following():
        drift = DriftCheck(first, rotation, own_trace, seconds, "memory" in request.checks)
    return drift.traced, drift


@dataclass
class LocalCase:
    """A prepared case that is sampled in this process."""

    description: CaseInfo
    _sampler: Sampler
    _rotation: Rotation
    _device: Device
    _drift: DriftCheck | None
    _is_one_operator: bool = False
    extra: dict[str, Any] = dataclasses.field(default_factory=dict)  # for `details`

    def block(self) -> Block:
        return self._sampler.block()

    def turn(self, core: int, batches: int) -> float:
        return self._sampler.turn(core, batches)

    def details(self) -> dict[str, Any]:
        notes = [*self.extra.get("notes", ()), *self._sampler.notes()]
        drift = self._drift.verdict(self._sampler.slowing) if self._drift else ""
        return (
            self.extra | ({"notes": notes} if notes else {}) | ({"drift": drift} if drift else {})
        )

    def one_call(self) -> Callable[[], None]:
        return self._rotation.one_call()

    def breakdown(self) -> Breakdown:
        if self._is_one_operator:
            return ()
        with as_repeat():
            return breakdown_of(self.one_call, self._device, self.description.call_seconds)

    def save_profile(self, path: str) -> None:
        save_profile(self.one_call, self._device, path)
