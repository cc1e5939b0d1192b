"""Recording one call as a trace."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor, nn

from .. import virtual_gpu
from ..calls.frames import current_line, hook_switches, paths_of
from ..calls.tensors import count_bytes
from ..compat import torch_internals, torch_operators
from ..compat.torch_operators import OperatorCall, schema_of, tensors_among
from ..compat.triton_launches import TritonLaunch, watching_real_launches
from ..devices.protocol import Device
from ..gc_pause import gc_paused
from ..records.trace import (
    CallSite,
    Join,
    Launch,
    Pause,
    StreamEvent,
    Trace,
    TraceEvent,
    View,
    Wait,
)
from . import operations
from .allocations import ResultAllocations
from .made_up_reads import MadeUpReads
from .pauses import fill_in_cached_bytes, noting_collections
from .python_calls import PythonCounter
from .transfers import Transfers
from .waits import WaitModel

_FUSED = "a fused kernel"
_WHOLE_DEVICE = "synchronize", "empty_cache"  # other operators wait only for their stream
_active = threading.local()


class Recording(NamedTuple):
    """A trace, and the little of a call that is no plain data or differs from run to run."""

    trace: Trace
    parameters: list[Tensor]  # those that it has used
    seen_seconds: float  # spent in operators
    unseen_seconds: float  # spent outside them


def is_recording() -> bool:
    """Only this thread's operators are seen, so work that could go to others should stay."""
    return getattr(_active, "is_recording", False)


def record(
    work: Callable[[], object], device: Device, allocations: ResultAllocations | None = None
) -> Recording:
    recorder = _Recorder(device, allocations or ResultAllocations())
    with gc_paused(), recorder.watching(sys._getframe()):
        work()
        recorder.pause()  # leaving the block calls Python too
    return recorder.recording()


@contextlib.contextmanager
def recording(
    device: Device, allocations: ResultAllocations, caller: FrameType
) -> Iterator[Callable[[], Recording]]:
    """For a part of what `caller` has called, which begins and ends deep inside that."""
    recorder = _Recorder(device, allocations)
    recorder.join_running_frames(caller)
    with gc_paused(), recorder.watching(caller):
        yield recorder.recording


class _Recorder(torch_operators.OperatorMode, virtual_gpu.Listener):
    """torch's dispatcher, Python's profile hook and the virtual GPU all tell it of their events."""

    def __init__(self, device: Device, allocations: ResultAllocations) -> None:
        super().__init__()
        self._device = device
        self._now = device.now
        self._events: list[TraceEvent] = []
        self._allocations = allocations
        self._waits = WaitModel(device, self.waited)
        self._python = PythonCounter(self, self._events)
        self._reads = MadeUpReads()
        self._parameters: dict[int, Tensor] = {}
        self._generated: dict[int, dict[str, Any]] = {}
        self._cleanup = contextlib.ExitStack()
        self._patches = contextlib.ExitStack()
        self._stream: Callable[[], int] = int
        self._thread = threading.get_ident()
        self._switches = hook_switches()
        self._transfers = Transfers()
        self._is_in_a_graph = False
        self._launches = 0
        self._seconds = 0.0
        self._seen_seconds = 0.0
        self._runs_compiled_code = False

    @contextlib.contextmanager
    def watching(self, caller: FrameType) -> Iterator[None]:
        # The stance keeps torch from compiling the recorder's own functions.
        with self._cleanup, self._patches, torch_internals.compile_stance("eager_on_recompile"):
            self._patches.enter_context(self._waits.patched())
            self._listen(caller)
            self._python.paused = True
            with self, self._python.following():
                start = self._now()
                self._python.paused = False
                try:
                    yield
                finally:
                    self._python.paused = True
                self._seconds = self._now() - start
        if self._runs_compiled_code and not torch_operators.SEES_COMPILED_CODE:
            raise RuntimeError("this torch runs compiled code eagerly while it is watched")

    def join_running_frames(self, caller: FrameType) -> None:
        self._python.join_running_frames(caller)

    def pause(self) -> None:
        self._python.paused = True

    def _listen(self, caller: FrameType) -> None:
        self._cleanup.callback(setattr, _active, "is_recording", is_recording())
        _active.is_recording = True
        self._cleanup.callback(self._reads.stop)
        self._reads.start(caller)
        self._cleanup.callback(self._allocations.stop)
        self._allocations.start(self._events)
        if self._device.is_virtual:
            self._cleanup.enter_context(virtual_gpu.listening(self))
            self._cleanup.enter_context(noting_collections(self._now, self._note_collection))
            self._stream = virtual_gpu.current_stream_id
        elif self._device.device.type == "cuda":
            self._cleanup.enter_context(watching_real_launches(self.launched))

    def _note_collection(self, seconds: float) -> None:
        self._seen_seconds += seconds
        self._events.append(Pause(self._python.site, "gc.collect"))

    def recording(self) -> Recording:
        fill_in_cached_bytes(self._events)
        trace = Trace(
            self._events,
            module_paths=paths_of(self._python.modules.values()),
            residents=self._allocations.residents,
            unreached_bytes=self._allocations.unreached_bytes,
            made_up_reads=tuple(self._reads.steering),
            guessed_lines=tuple(self._reads.deciding),
            runs_compiled_code=self._runs_compiled_code,
        )
        parameters = list(self._parameters.values())
        return Recording(trace, parameters, self._seen_seconds, self._seconds - self._seen_seconds)

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        python = self._python
        was_paused = python.paused
        python.paused = True
        try:
            # Python's hook would take longer over our own calls than they do.
            is_own_thread = threading.get_ident() == self._thread
            suspend, resume = self._switches if is_own_thread else (int, int)
            suspend()
            try:
                site, tensors = self._before(operator, args, kwargs)
                opened = self.opened(operator, tensors, args, kwargs)
                if not opened:
                    return self._run(operator, site, tensors, args, kwargs)
            finally:
                resume()
            return self._run_opened(operator, opened, site, tensors, args, kwargs)
        finally:
            python.paused = was_paused

    def _before(self, operator: Any, args: Any, kwargs: Any) -> tuple[CallSite, list[Tensor]]:
        schema = schema_of(operator)
        if schema.name != "_local_scalar_dense" and not schema.is_view:
            self._reads.note_more_work()
        site = self._python.operators_site()
        tensors = tensors_among((*args, *kwargs.values()))
        self._allocations.before_operator(site, tensors)
        return site, tensors

    def _run(
        self, operator: Any, site: CallSite, tensors: list[Tensor], args: Any, kwargs: Any
    ) -> Any:
        self._waits.before(schema_of(operator).name, tensors, args, kwargs)
        start = self._now()
        result = operator(*args, **kwargs)
        self._seen_seconds += self._now() - start
        call = OperatorCall(operator, args, kwargs, result, tensors, tensors_among(result))
        self._waits.after(tensors, call.results)
        self._add(call, site)
        return result

    def _run_opened(
        self,
        operator: Any,
        run: Callable[[], Any],
        site: CallSite,
        tensors: list[Tensor],
        args: Any,
        kwargs: Any,
    ) -> Any:
        """A custom operator that calls no other has a kernel of its own, and counts as one."""
        schema = schema_of(operator)
        launches = self._launches
        self._python.paused = not schema.is_custom
        start = self._now()
        result = run()
        self._python.paused = True
        if schema.may_have_own_kernel and self._launches == launches:
            self._seen_seconds += self._now() - start
            call = OperatorCall(operator, args, kwargs, result, tensors, tensors_among(result))
            self._note_results(call, site)
            self._add_launch(call, site)
        return result

    def _add(self, call: OperatorCall, site: CallSite) -> None:
        used = (each for each in call.tensors if type(each) is nn.Parameter)
        self._parameters.update((id(each), each) for each in used)
        is_alias = call.is_alias
        if not is_alias:
            self._note_results(call, site)
        if call.schema.name == "wait_tensor":
            self._events += self._transfers.joins(call.tensors, self._here(), self._stream())
        if not (is_alias or call.moves_no_data):
            self._add_launch(call, site)
        elif not self._is_in_a_graph:
            self._events.append(View(site, call.schema.full_name))

    def _add_launch(self, call: OperatorCall, site: CallSite, stream: int | None = None) -> None:
        stream = self._stream() if stream is None else stream
        arguments = operations.arguments_of(call)
        launch = operations.launch_of(call, arguments, site, stream)
        launch.called_as = self._python.called_operator
        self._append(launch, call.tensors)
        if "c10d" in call.schema.namespace and not virtual_gpu.is_capturing():
            for transfer in self._transfers.begun(call, arguments, site, stream):
                transfer.is_replayed = self._is_in_a_graph
                self._events.append(transfer)

    def _append(self, launch: Launch, tensors: list[Tensor]) -> None:
        self._launches += 1
        if virtual_gpu.is_capturing() and not launch.is_on_host:  # only its replays do the work
            return
        launch.is_replayed = self._is_in_a_graph
        if "c10d" not in launch.operator:
            self._events += self._transfers.joins(tensors, launch.site, launch.stream)
        self._events.append(launch)

    def _note_results(self, call: OperatorCall, site: CallSite) -> None:
        schema = call.schema
        # torch.tensor() fills its result before the dispatcher sees it.
        are_new = schema.returns_new or schema.name == "lift_fresh"
        if schema.namespace != "c10d":  # these return their arguments, and don't declare it
            name = self._python.called_operator or schema.full_name
            self._allocations.after_operator(site, name, call.results, are_new)

    def _here(self) -> CallSite:
        """For what torch's own code does, in the backward pass too."""
        return CallSite(self._python.site.module, current_line())

    def waited(self, operator: str, stream: int | None = None, mark: int = 0) -> None:
        if stream is None and operator not in _WHOLE_DEVICE:
            stream = self._stream()
        site = self._here()
        self._events.append(Wait(site, operator, stream, mark))
        if operator == "empty_cache":
            self._allocations.before_operator(site, [])  # so that all which was freed is known
            self._events.append(Pause(site, operator))

    def ordered(self, stream: int, order: virtual_gpu.Order) -> None:
        site = self._python.site
        if isinstance(order, virtual_gpu.Recorded):
            self._events.append(StreamEvent(stream, order.mark))
        elif isinstance(order, virtual_gpu.Awaited):
            self._events.append(Join(site, stream, order.mark))
        else:
            self._events += self._transfers.joins(order.results, site, stream)

    def read_made_up(self, is_guessed: bool) -> None:
        self._reads.note_read(is_guessed)

    def guessed_size(self) -> None:
        self._reads.note_guessed_size()

    def launched(self, launch: TritonLaunch) -> None:
        self._reads.note_more_work()
        self._seen_seconds += launch.seconds
        site = self._python.operators_site()
        if not launch.is_inductors:
            self._events.append(Pause(site, "Triton's launcher"))
        self._append(operations.triton_event(launch, site, self._stream()), launch.tensors)

    @contextlib.contextmanager
    def replaying(self) -> Iterator[None]:
        self._events.append(Pause(self._python.site, "a graph's launch"))
        self._is_in_a_graph = True
        try:
            yield
        finally:
            self._is_in_a_graph = False

    def replayed(self, captured: Sequence[virtual_gpu.Captured], pool: int) -> None:
        self._allocations.note_graph(pool)
        site = self._python.site
        start = self._now()
        with self.replaying():
            for own_stream, work in captured:
                stream = self._stream() if own_stream is None else own_stream
                if isinstance(work, OperatorCall):
                    self._add_launch(work, site, stream)
                elif isinstance(work, TritonLaunch):
                    self._append(operations.triton_event(work, site, stream), work.tensors)
                else:
                    self.ordered(stream, work)
        self._seen_seconds += self._now() - start

    def ran_inside(self, call: OperatorCall) -> None:
        site = self._python.operators_site()
        self._note_results(call, site)
        self._add_launch(call, site)

    def enter_users_code(self) -> None:
        self._reads.note_more_work()

    def leave_backward(self) -> None:
        self._events.append(Pause(self._python.site, "autograd's thread"))
        self._python.paused = True
        self._allocations.after_backward()
        self._python.paused = False

    def enter_compiled(self) -> None:
        """Its guards would notice the functions that the wait model replaces."""
        self._patches.close()
        self._runs_compiled_code = True

    def leave_compiled(self) -> None:
        self._patches.enter_context(self._waits.patched())

    def call_builtin(self, builtin: Any, is_compiled: bool) -> None:
        self._waits.note_builtin(builtin, is_compiled)

    def enter_generated(self, space: dict[str, Any]) -> None:
        """Inductor's kernels and allocations go past the dispatcher, so they are wrapped."""
        if id(space) in self._generated:
            return
        self._generated[id(space)] = space
        wrappers = {name: self._fused(space[name]) for name in torch_operators.fused_kernels(space)}
        allocator = torch_operators.GENERATED_ALLOCATOR
        if allocator in space:
            wrappers[allocator] = self._allocating(space[allocator])
        self._cleanup.callback(space.update, {name: space[name] for name in wrappers})
        space.update(wrappers)

    def _fused(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        def recorded(*args: Any) -> Any:
            self._python.paused = True
            start = self._now()
            try:
                size = count_bytes(tensors_among(args))
                self._launches += 1
                self._events.append(Launch(self._python.site, _FUSED, size, is_on_host=True))
                return kernel(*args)
            finally:
                self._seen_seconds += self._now() - start
                self._python.paused = False

        return recorded

    def _allocating(self, allocate: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def recorded(*args: Any) -> Tensor:
            tensor = allocate(*args)
            self._python.paused = True
            self._allocations.after_operator(self._python.site, _FUSED, [tensor], are_new=True)
            self._python.paused = False
            return tensor

        return recorded
