"""Recording one step of a training loop as it runs, and then stopping the loop."""

import contextlib
import functools
import gc
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple, NoReturn
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import virtual_gpu
from ..calls.call import Call
from ..calls.footprint import bytes_beside
from ..calls.state.reach import Reach
from ..devices.protocol import Device
from ..errors import CaseError
from ..records.metrics import LeakMetrics
from ..units import counted
from .allocations import ResultAllocations, VirtualAllocations
from .leaks import STEPS_COMPARED, leak_of_steps
from .recorder import Recording, recording
from .steps import StepEnds

_WAIT = "If it needs longer, give --devperf-timeout"
_TRAIN = "It must train in this process: check its arguments"


class NoStep(CaseError):
    """The loop has ended, or hung, before the step that was wanted."""

    def __init__(self, message: str, has_trained: bool = True) -> None:
        super().__init__(message)
        self.has_trained = has_trained


class _Stop(BaseException):
    """Leaves the loop. No `except Exception` catches it."""


class RecordedStep(NamedTuple):
    recording: Recording
    reserved_bytes: int  # the most that the virtual GPU's allocator has held so far
    leak: LeakMetrics | None


def record_step(call: Call, number: int, device: Device, patience: float) -> RecordedStep:
    """A loop that doesn't fit runs again without a limit, so that its trace tells why not."""
    with contextlib.suppress(torch.OutOfMemoryError):
        return _StepRecorder(call, number, device).run(patience)
    gc.collect()
    virtual_gpu.empty_cache()
    with virtual_gpu.capacity_restored():
        virtual_gpu.allow_beyond_capacity(virtual_gpu.UNLIMITED)
        return _StepRecorder(call, number, device).run(patience)


def run_steps(call: Call, number: int, on_end: Callable[[], None] = lambda: None) -> None:
    """Only run the loop for so many steps."""
    remaining = iter(range(number - 1))

    def ended() -> None:
        on_end()
        if next(remaining, None) is None:
            raise _Stop

    with contextlib.suppress(_Stop), _following(StepEnds(ended), call):
        call.invoke()


class _StepRecorder:
    def __init__(self, call: Call, number: int, device: Device) -> None:
        self._call = call
        self._number = number
        self._device = device
        self._ends = StepEnds(self._ended)
        self._steps = 0  # that have ended
        self._window = contextlib.ExitStack()
        self._result: Callable[[], Recording] | None = None
        self._caller: FrameType | None = None
        self._unreached_bytes = 0
        self._held: list[int] = []  # on the device, at the ends of the last steps
        self._renew_patience: Callable[[], None] = lambda: None

    def run(self, patience: float) -> RecordedStep:
        self._caller = sys._getframe()
        self._unreached_bytes = bytes_beside(Reach.of(self._call).tensors)
        if self._device.is_virtual:
            virtual_gpu.reset_peaks()
        self._call.prepare()
        try:
            with _patience(patience) as renew, _following(self._ends, self._call), self._window:
                self._renew_patience = renew
                if self._number == 1:
                    self._begin()
                self._call.invoke()
        except _Stop as stop:
            if stop.args:
                raise NoStep(
                    f"{self._progress()}, and then none for {patience:g} s. {_WAIT}"
                ) from None
        finally:
            self._caller = None
        if self._steps < self._number:
            message = f"{self._progress()}, and step {self._number} is the case. {self._cure()}"
            raise NoStep(message, has_trained=bool(self._ends.backward_passes or self._steps))
        assert self._result
        reserved = virtual_gpu.most_reserved() if self._device.is_virtual else 0
        return RecordedStep(self._result(), reserved, leak_of_steps(self._held))

    def _ended(self) -> None:
        self._renew_patience()
        self._steps += 1
        if self._steps >= self._number:
            self._window.close()
        if self._device.is_virtual and self._steps > self._number - STEPS_COMPARED:
            gc.collect()  # or the memory would depend on when the collector last ran
            self._held.append(virtual_gpu.held())
        if self._steps >= self._number:
            raise _Stop
        if self._steps == self._number - 1:
            self._begin()

    def _begin(self) -> None:
        allocations = ResultAllocations()
        if self._device.is_virtual:
            virtual_gpu.refresh()
            if not self._steps:  # the end of a step has done so
                gc.collect()
            owners = Reach({".": [*self._ends.optimizers, *self._ends.parameters]})
            unreached = min(self._unreached_bytes, bytes_beside(owners.tensors))
            other = bytes_beside(owners.tensors) - unreached
            allocations = VirtualAllocations(owners, unreached, other)
            del owners
        assert self._caller
        watching = recording(self._device, allocations, self._caller)
        self._result = self._window.enter_context(watching)

    def _progress(self) -> str:
        if self._steps:
            return f"it made {counted(self._steps, 'optimizer step')}"
        passes = counted(self._ends.backward_passes, "backward pass", "backward passes")
        return f"it made no optimizer step, and {passes}"

    def _cure(self) -> str:
        if self._ends.parameters and not self._ends.optimizers:
            return "Without an optimizer of torch's, a step ends at the next one's backward pass"
        return "Let it run for longer, or choose an earlier step" if self._steps else _TRAIN


@contextlib.contextmanager
def _following(ends: StepEnds, call: Call) -> Iterator[None]:
    """Tells `ends` of each optimizer that the call has or makes, of its steps, and of gradients."""
    ends.optimizers.update(Reach.of(call).optimizers)
    initialize = torch.optim.Optimizer.__init__

    @functools.wraps(initialize)
    def noted(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        initialize(optimizer, *args, **kwargs)
        ends.optimizers.add(optimizer)

    def announced(differentiate: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(differentiate)
        def run(*args: Any, **kwargs: Any) -> Any:
            ends.before_backward(args[0] if args else kwargs.get("tensors", kwargs.get("outputs")))
            return differentiate(*args, **kwargs)

        return run

    with (
        register_optimizer_step_post_hook(torch.compiler.disable(ends.after_step)),
        mock.patch.object(torch.optim.Optimizer, "__init__", noted),
        mock.patch.object(torch.autograd, "backward", announced(torch.autograd.backward)),
        mock.patch.object(torch.autograd, "grad", announced(torch.autograd.grad)),
    ):
        yield


@contextlib.contextmanager
def _patience(seconds: float) -> Iterator[Callable[[], None]]:
    """Stops the loop unless what it yields is called every so many seconds."""
    timers: list[threading.Timer] = []
    thread = threading.get_ident()

    def give_up(*arguments: object) -> NoReturn:
        raise _Stop("no progress")

    def renew() -> None:
        for timer in timers:
            timer.cancel()
        timers[:] = [threading.Timer(seconds, signal.pthread_kill, (thread, signal.SIGURG))]
        timers[0].daemon = True
        timers[0].start()

    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        yield lambda: None
        return
    before = signal.signal(signal.SIGURG, give_up)  # no trainer handles this one
    try:
        renew()
        yield renew
    finally:
        timers[0].cancel()
        signal.signal(signal.SIGURG, before)
