"""Counting one call."""

import collections
import contextlib
import dataclasses
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..calls.frames import Line
from ..calls.modules import paths_of
from ..compat import torch_internals, torch_operators, virtual_gpu
from ..compat.torch_operators import Schema, schema_of, tensors_among
from ..compat.triton_launches import Build, Launch, watching_real_launches
from ..devices.protocol import Device
from ..devices.virtual import VirtualGpu
from ..gc_pause import gc_paused
from ..records.counts import Counts
from ..records.measurement import Trace
from ..records.memory import MemoryUse
from . import operations, prices
from .arithmetic import flops_of
from .live_memory import LiveMemory
from .made_up_reads import MadeUpReads
from .python_calls import Follower
from .sync_model import SyncModel, Wait
from .tally import Collective, Operation, Tally, Where
from .traffic import Arguments, size_of

_active = threading.local()


class Launched(NamedTuple):
    builds: Mapping[str, Build]  # by configuration
    line: Line


class Counted(NamedTuple):
    """All that counting one call has shown."""

    counts: Counts
    lines: list[Line]  # of the counts' sites
    trace: Trace
    memory: MemoryUse
    memory_lines: list[Line]  # of its holdings
    waits: list[Wait]
    collectives: list[Collective]
    launches: list[Launched]  # of Triton's kernels
    parameters: list[Tensor]  # those that it has used
    runs_compiled_code: bool
    unpriced_us: dict[str, float]  # the cost of custom operators that have no FLOP formula
    guessed_lines: list[str]  # at which guessed values decide how much work there is
    seen_seconds: float  # spent in torch's own operators
    unseen_seconds: float  # spent outside them
    arguments_hash: int  # of all its operators' calls, in whatever order


def is_counting() -> bool:
    """Only this thread's operators are seen, so work that could go to others should stay."""
    return getattr(_active, "counter", None) is not None


def count(work: Callable[[], object], device: Device, memory: LiveMemory | None = None) -> Counted:
    counter = _Counter(device, memory or LiveMemory())
    with gc_paused(), counter.watching(sys._getframe()):
        work()
        counter.pause()  # leaving the block calls Python too
    return counter.counted()


class CountedGraph:
    """A CUDA graph on a virtual GPU. Its operators are counted once, and added at each replay."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._capture = contextlib.ExitStack()
        self._counter = _Counter(VirtualGpu(), LiveMemory())

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        self._capture.enter_context(virtual_gpu.capturing())
        self._capture.enter_context(self._counter.watching(None))

    def capture_end(self) -> None:
        self._capture.close()

    def replay(self) -> None:
        if is_counting():
            _active.counter.replay(self._counter)

    def pool(self) -> tuple[int, int]:
        return 0, 0

    def reset(self) -> None:
        """It holds no memory."""


def _prices(device: Device) -> prices.Prices:
    if virtual_gpu.is_installed():
        return prices.prices_of(virtual_gpu.target())
    return prices.CPU if device.device.type == "cpu" else prices.ACCELERATOR


class _Counter(torch_operators.OperatorMode, virtual_gpu.Listener):
    def __init__(self, device: Device, memory: LiveMemory) -> None:
        super().__init__()
        self._device = device
        self._now = device.now
        self.tally = Tally(_prices(device))
        self._memory = memory
        self._syncs = SyncModel(device.device)
        self._python = Follower(self)
        self._parameters: dict[int, Tensor] = {}
        self._generated: dict[int, dict[str, Any]] = {}
        self.launches: list[Launched] = []
        self._reads = MadeUpReads()
        self._cleanup = contextlib.ExitStack()
        self._patches = contextlib.ExitStack()
        self._unpriced_us: dict[str, float] = collections.defaultdict(float)
        self._arguments_hash = 0
        self._seconds = 0.0
        self._seen_seconds = 0.0
        self._runs_compiled_code = False

    @contextlib.contextmanager
    def watching(self, caller: FrameType | None) -> Iterator[None]:
        # The stance keeps torch from compiling the counter's own functions.
        with self._cleanup, self._patches, torch_internals.compile_stance("eager_on_recompile"):
            self._patches.enter_context(self._syncs.patched())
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

    def pause(self) -> None:
        self._python.paused = True

    def _listen(self, caller: FrameType | None) -> None:
        self._cleanup.callback(setattr, _active, "counter", getattr(_active, "counter", None))
        _active.counter = self
        self._cleanup.callback(self._reads.stop)
        self._reads.start(caller)
        self._cleanup.callback(self._memory.stop)
        self._memory.start()
        if virtual_gpu.is_installed():
            self._cleanup.enter_context(virtual_gpu.listening(self))
        elif self._device.device.type == "cuda":
            self._cleanup.enter_context(watching_real_launches(self.launched))

    def replay(self, captured: "_Counter") -> None:
        self._python.paused = True
        where = self._python.where
        for operation in captured.tally.log:
            if not operation.is_on_host:
                self.tally.add_operator(where, operation._replace(is_replayed=True))
        for collective in captured.tally.collectives:
            self.tally.add_collective("a graph", collective)
        self.launches += captured.launches
        self._python.paused = False

    def counted(self) -> Counted:
        paths = paths_of(self._python.modules.values())
        waits = self._syncs.waits
        memory = self._memory
        counts, lines = self.tally.counts(self._python.calls, len(waits), paths)
        operators = dict(sorted(self.tally.operators.items()))
        use, memory_lines = memory.use(paths)
        return Counted(
            counts=dataclasses.replace(counts, made_up_reads=tuple(map(str, self._reads.steering))),
            lines=lines,
            trace=Trace(operators, memory.allocated, memory.peak, None, memory.timeline_mib()),
            memory=use,
            memory_lines=memory_lines,
            waits=waits,
            collectives=self.tally.collectives,
            launches=self.launches,
            parameters=list(self._parameters.values()),
            runs_compiled_code=self._runs_compiled_code,
            unpriced_us=dict(self._unpriced_us),
            guessed_lines=list(map(str, self._reads.deciding)),
            seen_seconds=self._seen_seconds,
            unseen_seconds=self._seconds - self._seen_seconds,
            arguments_hash=self._arguments_hash % 2**32,
        )

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        python = self._python
        was_paused = python.paused
        python.paused = True
        try:
            schema = schema_of(operator)
            if schema.name != "_local_scalar_dense" and not schema.is_view:
                self._reads.note_more_work()
            where = python.operators_place()
            tensors = tensors_among([args, list(kwargs.values())])
            self._memory.before_operator(where, tensors)
            opened = self.opened(operator, tensors, args, kwargs)
            if opened:
                return self._run_opened(operator, opened, where, args, kwargs)
            self._syncs.before(schema.name, tensors, args, kwargs)
            start = self._now()
            result = operator(*args, **kwargs)
            self._seen_seconds += self._now() - start
            results = tensors_among(result)
            self._syncs.after(tensors, results)
            self._add(schema, where, operations.named(schema, args, kwargs), tensors, results)
            return result
        finally:
            python.paused = was_paused

    def _run_opened(
        self, operator: Any, run: Callable[[], Any], where: Where, args: Any, kwargs: Any
    ) -> Any:
        """A custom operator that calls no other has a kernel of its own, and counts as one."""
        schema = schema_of(operator)
        before = self.tally.operators.total()
        self._python.paused = not schema.is_custom
        start = self._now()
        result = run()
        self._python.paused = True
        if schema.is_custom and not schema.is_composite and self.tally.operators.total() == before:
            results = tensors_among(result)
            arguments = operations.named(schema, args, kwargs)
            flops = torch_operators.registered_flops(operator, args, kwargs, result)
            tensors = tensors_among(list(arguments.values()))
            operation = operations.operation_of(schema, arguments, tensors, results, flops or 0)
            cost = self.tally.add_operator(where, operation)
            if flops is None:
                self._unpriced_us[schema.full_name] += cost
            self._seen_seconds += self._now() - start
            self._note_memory(schema, where, results)
        return result

    def _add(
        self,
        schema: Schema,
        where: Where,
        arguments: Arguments,
        tensors: list[Tensor],
        results: list[Tensor],
    ) -> None:
        self._parameters.update((id(each), each) for each in tensors if type(each) is nn.Parameter)
        self._arguments_hash += operations.hash_of(schema, arguments, tensors)
        is_alias = operations.is_alias(schema, tensors, results)
        if not is_alias:
            self._note_memory(schema, where, results)
        if is_alias or operations.moves_no_data(schema, tensors, results):
            self.tally.add_view(where, schema.full_name)
            return
        flops = flops_of(schema.name, arguments, results) if schema.namespace == "aten" else 0
        operation = operations.operation_of(schema, arguments, tensors, results, flops)
        cost = self.tally.add_operator(where, operation, self._python.called_operator)
        if schema.is_custom and schema.namespace != "higher_order":
            self._unpriced_us[schema.full_name] += cost
        elif "c10d" in schema.namespace:
            collective = operations.collective_of(schema, arguments, results, where)
            if collective:
                self.tally.add_collective(schema.full_name, collective)

    def _note_memory(self, schema: Schema, where: Where, results: list[Tensor]) -> None:
        # torch.tensor() fills its result before the dispatcher sees it.
        is_new = schema.returns_new or schema.name == "lift_fresh"
        if schema.namespace != "c10d":  # these return their arguments, and don't declare it
            name = self._python.called_operator or schema.full_name
            self._memory.note(where, name, results, is_new)

    def waited(self, operator: str) -> None:
        self._syncs.wait(operator)

    def read_made_up(self, is_guessed: bool) -> None:
        self._reads.note_read(is_guessed)

    def guessed_size(self) -> None:
        self._reads.note_guessed_size()

    def launched(self, launch: Launch) -> None:
        self._reads.note_more_work()
        where = self._python.operators_place()
        size = size_of(launch.tensors) + size_of(launch.updated)
        shape = tuple(max(launch.tensors, key=Tensor.numel).shape) if launch.tensors else ()
        self.tally.add_operator(where, Operation(launch.name, size, shape=shape))
        self.launches.append(Launched(launch.builds, where.line))

    def enter_users_code(self) -> None:
        self._reads.note_more_work()

    def leave_backward(self) -> None:
        self._python.paused = True
        self._memory.after_backward()
        self._python.paused = False

    def enter_compiled(self) -> None:
        """Its guards would notice the functions that the sync model replaces."""
        self._patches.close()
        self._runs_compiled_code = True

    def leave_compiled(self) -> None:
        self._patches.enter_context(self._syncs.patched())

    def call_builtin(self, builtin: Any, is_compiled: bool) -> None:
        self._syncs.note_builtin(builtin, is_compiled)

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
        def counted(*args: Any) -> Any:
            self._python.paused = True
            start = self._now()
            try:
                size = size_of(tensors_among(args))
                operation = Operation("a fused kernel", size, is_on_host=True)
                self.tally.add_operator(self._python.where, operation)
                return kernel(*args)
            finally:
                self._seen_seconds += self._now() - start
                self._python.paused = False

        return counted

    def _allocating(self, allocate: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def noted(*args: Any) -> Tensor:
            tensor = allocate(*args)
            self._python.paused = True
            self._memory.note(self._python.where, "a fused kernel", [tensor], is_new=True)
            self._python.paused = False
            return tensor

        return noted
