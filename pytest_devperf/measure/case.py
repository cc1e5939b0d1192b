"""What all kinds of case share: from a first call to something that can be sampled."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from ..comm.communicators import Comm
from ..devices import heap, software
from ..devices.protocol import Device
from ..errors import Infeasible, OutOfMemory, OverMemoryBudget, first_line
from ..records.measurement import CaseInfo, Signature, Trace
from ..records.readings import Block
from ..records.row import Work
from ..units import format_seconds, format_size
from .call import Call
from .changes import Changes
from .options import CaseOptions
from .prepared import PreparedCase, Request
from .rotation import Rotation
from .sampler import Sampler
from .state import randomness_kept, threads_set
from .tensors import regions_size, tensors_in
from .trace import save_profile, trace_call

_SLOW_CALL_SECONDS = 0.2


@dataclass(frozen=True)
class Conditions:
    """Where and within which limits a case runs."""

    device: Device
    options: CaseOptions
    threads: int = 1
    max_memory: int | None = None
    comm: Comm | None = None  # on ranks, where the device is the whole group

    def check_budget(self, size: int) -> None:
        if self.max_memory is not None and size > self.max_memory:
            limit = f"--devperf-max-memory={format_size(self.max_memory).replace(' ', '')}"
            raise OverMemoryBudget(f"its inputs and outputs take {format_size(size)}, over {limit}")

    def check_room(self, size: int) -> None:
        """Refuse what would not fit: the host kills a process instead of failing an allocation."""
        if size > (free := self.device.free_memory()):
            needed, left = format_size(size), format_size(free)
            raise OutOfMemory(f"measuring it needs {needed} of memory, and {left} is free")

    def stated(self, work: Work) -> Work:
        """The work, with what the user stated in place of what we counted."""
        names = ("read_bytes", "write_bytes", "flops")
        values = {name: getattr(self.options, name) for name in names}
        return dataclasses.replace(work, **{k: v for k, v in values.items() if v is not None})

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        try:
            with threads_set(self.threads), self.device.selected():
                yield
        except (MemoryError, RuntimeError) as error:
            phrases = ("out of memory", "can't allocate memory", "not enough memory")
            known = isinstance(error, MemoryError | torch.OutOfMemoryError)
            if known or any(phrase in str(error) for phrase in phrases):
                cause = ". ".join(first_line(error).split(". ")[:2])  # a page of advice follows
                raise OutOfMemory(f"it ran out of memory ({cause})") from None
            raise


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


class FirstCall:
    """The call on the caller's own tensors. It may compile, so it is never a sample."""

    def __init__(self, call: Call, conditions: Conditions) -> None:
        self.call, self._conditions = call, conditions
        device = conditions.device
        call.prepare()
        watched = [*call.arguments, *call.owned, *call.captured]
        conditions.check_room(2 * regions_size(watched))  # saved before and after the call
        self.changes = Changes(watched)
        device.synchronize()
        start = device.now()
        self.value = call.invoke()
        device.synchronize()
        self.seconds = device.now() - start
        self.changes.first_call_ended()

    @contextlib.contextmanager
    def repeated(
        self, work: Work, signature: Signature, request: Request, may_compile: bool = True
    ) -> Iterator["LocalCase"]:
        """A prepared case that repeats this call. The signature gets the real cache mode."""
        device, wanted = self._conditions.device, self._conditions.options.cache
        heap.settle()
        with randomness_kept(device), self.changes.kept():
            rotation = Rotation(self.call, self.changes, tensors_in(self.value), wanted, device)
            with heap.large_blocks_fresh():
                sampler = Sampler(rotation, device, graph=self._conditions.options.graph)
                # A slow call needs no warm-up, unless it may have been slow from compiling.
                slow = self.seconds > _SLOW_CALL_SECONDS and not may_compile
                seconds = self.seconds if slow else sampler.warm_up()
                check_call_time(seconds, request)
                if request.batch_calls:
                    sampler.match_batches(request.batch_calls)
                trace = trace_call(rotation.one_call(), device) if request.thorough else None
                description = CaseInfo(
                    work=work,
                    signature=dataclasses.replace(signature, cache=rotation.cache),
                    software=software(device),
                    probe_versions=device.probe_versions,
                    first_call_seconds=self.seconds,
                    call_seconds=seconds,
                    batch_calls=sampler.batch_calls,
                    trace=trace,
                    notes=tuple(self._notes(work, rotation.cache != wanted, seconds, trace)),
                )
                yield LocalCase(description, sampler, rotation, device)

    def _notes(self, work: Work, warm: bool, seconds: float, trace: Trace | None) -> Iterator[str]:
        if not work.total_bytes:
            yield "gated on speed: no bytes were found; state read_bytes= and write_bytes="
        elif warm:
            yield "measured warm: its tensors can't be rotated, and are too small for a flush"
        device = self._conditions.device.device
        tensors = [*self.call.arguments, *tensors_in(self.value)]
        if device.type != "cpu" and self.call.arguments and all(t.is_cpu for t in tensors):
            yield f"its tensors are on the CPU, and not on {device}; use --devperf-device=cpu"
        if trace and not trace.operators and seconds < min(5e-6, self.seconds / 30):
            first = f"its first call, which took {format_seconds(self.seconds)}"
            yield f"suspicious: it does no work after {first}. Is its result cached?"


@dataclass
class LocalCase:
    """A prepared case that is sampled in this process."""

    description: CaseInfo
    _sampler: Sampler
    _rotation: Rotation
    _device: Device
    extra: dict[str, Any] = dataclasses.field(default_factory=dict)  # for `details`

    def block(self) -> Block:
        return self._sampler.block()

    def turn(self, core: int, batches: int) -> float:
        return self._sampler.turn(core, batches)

    def details(self) -> dict[str, Any]:
        notes = [*self.extra.get("notes", ()), *self._sampler.notes()]
        return self.extra | ({"notes": notes} if notes else {})

    def one_call(self) -> Callable[[], None]:
        return self._rotation.one_call()

    def save_profile(self, path: str) -> None:
        save_profile(self.one_call(), self._device, path)
