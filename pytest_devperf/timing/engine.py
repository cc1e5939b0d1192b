"""Preparing a case for the stopwatch: its copies, its warm-up, and what the checks observe."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..calls.drift import DriftCheck
from ..calls.first_call import FirstCall
from ..calls.prepared import Kind, Request
from ..calls.remembered import remembered_result
from ..devices import heap, software
from ..devices.protocol import Device
from ..errors import Infeasible, as_repeat
from ..records.breakdown import Breakdown
from ..records.measurement import CaseInfo
from ..records.readings import Block
from ..units import format_seconds
from .observer import Observer
from .profiles.breakdown import breakdown_of, save_profile
from .rotation import Rotation
from .sampler import Sampler

_SLOW_CALL_SECONDS = 0.2  # warming up adds nothing to an operator that takes so long
_CHEAP_SECONDS = 5e-3  # a slower call is checked for drift only if something suggests a change
_LOOKUP_SECONDS = 10e-6  # a cache answers within this time, and hardly any kernel does


def check_call_time(seconds: float, request: Request, verb: str = "takes") -> None:
    if request.call_limit is not None and seconds > request.call_limit:
        limit = f"--devperf-max-time={request.call_limit:g}"
        raise Infeasible(f"one call {verb} {format_seconds(seconds)}, over {limit}")


@contextlib.contextmanager
def timed_case(
    first: FirstCall, known: CaseInfo, request: Request, kind: Kind
) -> Iterator["TimedCase"]:
    """`known` is what the case says of itself. Its signature gets the real cache mode."""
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
        observer = Observer(first, rotation, sampler, request, kind)
        drift = None
        if request.thorough and is_builtin:
            observer.summarize(rotation.one_call())
        elif request.thorough:
            is_cheap = seconds < _CHEAP_SECONDS
            drift = DriftCheck(first, rotation.one_call, observer.summarize, is_cheap)
        cache = rotation.cache if request.timed else request.cache or conditions.options.cache
        description = replace(
            known,
            signature=replace(known.signature, cache=cache),
            software=software(device),
            call_seconds=seconds,
            batch_calls=sampler.batch_calls,
        )
        description = observer.described(description)
        if drift and seconds <= _LOOKUP_SECONDS:
            with as_repeat():
                doubt = remembered_result(first, rotation.one_call, description.trace)
            description = replace(description, doubt=doubt)
        yield TimedCase(description, sampler, rotation, device, drift, is_builtin)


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


@dataclass
class TimedCase:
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
        save_profile(self._device, self.one_call, path)
