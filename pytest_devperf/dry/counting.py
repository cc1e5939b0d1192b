"""Counting one call."""

import contextlib
import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..calls.frames import Line
from ..calls.modules import paths_of
from ..compat import torch_internals, torch_operators
from ..compat.torch_operators import Schema, schema_of
from ..devices.protocol import Device
from ..gc_pause import gc_paused
from ..records.counts import Counts
from ..records.dtypes import respelt
from ..records.measurement import Trace
from . import prices
from .arithmetic import comparisons_of, flops_of
from .live_memory import LiveMemory
from .python_calls import Follower
from .sync_model import SyncModel, Wait
from .tally import Tally
from .traffic import Arguments, bytes_touched, size_of, tensors_among

_NO_DATA = re.compile(r"(new_)?empty|resize_|set_|lift_fresh$|record_stream|wait_tensor")
# The first pattern that fits an operator's name gives its kind.
_COLLECTIVES = {
    "all_?reduce": "allreduce",
    "all_?gather": "allgather",
    "reduce_?scatter": "reducescatter",
    "all_?to_?all": "alltoall",
    **{name: name for name in ("gather", "scatter", "broadcast", "reduce")},
    "send": "p2p",
}
_active = threading.local()


class Counted(NamedTuple):
    """All that counting one call has shown."""

    counts: Counts
    lines: list[Line]  # of the counts' sites
    trace: Trace
    waits: list[Wait]
    parameters: list[Tensor]  # those that it has used
    native_us: float  # the cost of custom operators whose kernels nothing can see into
    unseen_seconds: float  # spent outside torch's own operators


def is_counting() -> bool:
    """Only this thread's operators are seen, so work that could go to others should stay."""
    return bool(getattr(_active, "is_on", False))


def count(work: Callable[[], object], device: Device) -> Counted:
    counter = _Counter(device)
    with gc_paused():
        seconds = counter.watch(work)
    return counter.counted(seconds)


class _Counter(torch_operators.OperatorMode):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self._now = device.now
        self._tally = Tally(prices.CPU if device.device.type == "cpu" else prices.ACCELERATOR)
        self._memory = LiveMemory()
        self._syncs = SyncModel(device.device)
        self._python = Follower(self)
        self._parameters: dict[int, Tensor] = {}
        self._generated: dict[int, dict[str, Any]] = {}
        self._cleanup = contextlib.ExitStack()
        self._patches = contextlib.ExitStack()
        self._native_us = 0.0
        self._seen_seconds = 0.0
        self._missed_compiled_code = False

    def watch(self, work: Callable[[], object]) -> float:
        """Returns the seconds that the work took, without the counter's own start."""
        # The stance keeps torch from compiling the counter's own functions.
        with self._cleanup, self._patches, torch_internals.compile_stance("eager_on_recompile"):
            self._patches.enter_context(self._syncs.patched())
            self._cleanup.callback(setattr, _active, "is_on", False)
            _active.is_on = True
            self._python.paused = True
            with self, self._python.following():
                start = self._now()
                self._python.paused = False
                try:
                    work()
                finally:
                    self._python.paused = True
                seconds = self._now() - start
        if self._missed_compiled_code:
            raise RuntimeError("this torch runs compiled code eagerly while it is watched")
        return seconds

    def counted(self, seconds: float) -> Counted:
        paths = paths_of(self._python.modules.values())
        waits = self._syncs.waits
        counts, lines = self._tally.counts(self._python.calls, len(waits), paths)
        operators = dict(sorted(self._tally.operators.items()))
        trace = Trace(operators, self._memory.allocated, self._memory.peak)
        parameters = list(self._parameters.values())
        unseen = seconds - self._seen_seconds
        return Counted(counts, lines, trace, waits, parameters, self._native_us, unseen)

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        python = self._python
        was_paused = python.paused
        python.paused = True
        try:
            start = self._now()
            schema = schema_of(operator)
            tensors = tensors_among([args, list(kwargs.values())])
            opened = self.opened(operator, tensors, args, kwargs)
            if opened:
                return self._run_opened(operator, opened, args, kwargs)
            self._syncs.before(schema.name, tensors, args, kwargs)
            result = operator(*args, **kwargs)
            results = tensors_among(result)
            self._syncs.after(tensors, results)
            self._add(schema, _named(schema, args, kwargs), tensors, results)
            self._seen_seconds += self._now() - start
            return result
        finally:
            python.paused = was_paused

    def _run_opened(self, operator: Any, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        """A custom operator that calls no other has a kernel of its own, and counts as one."""
        schema = schema_of(operator)
        before = self._tally.operators.total()
        self._python.paused = not schema.is_custom
        result = run()
        self._python.paused = True
        if schema.is_custom and not schema.is_composite and self._tally.operators.total() == before:
            results = tensors_among(result)
            arguments = _named(schema, args, kwargs)
            flops = torch_operators.registered_flops(operator, args, kwargs, result) or 0
            tensors = tensors_among(list(arguments.values()))
            self._native_us += self._add_operator(schema, arguments, tensors, results, flops)
            self._note_memory(schema, results)
        return result

    def _add(
        self, schema: Schema, arguments: Arguments, tensors: list[Tensor], results: list[Tensor]
    ) -> None:
        self._parameters.update((id(each), each) for each in tensors if type(each) is nn.Parameter)
        is_alias = (
            schema.returns_new
            and "c10d" not in schema.namespace
            and _are_views_of(results, tensors)
        )
        if not is_alias:
            self._note_memory(schema, results)
        moves_nothing = not (results or tensors) or schema.namespace in ("prim", "profiler")
        if schema.is_view or is_alias or moves_nothing or _NO_DATA.match(schema.name):
            self._tally.add_view(self._python.where, schema.full_name)
            return
        flops = flops_of(schema.name, arguments, results) if schema.namespace == "aten" else 0
        cost = self._add_operator(schema, arguments, tensors, results, flops)
        if schema.is_custom:
            self._native_us += cost
        elif "c10d" in schema.namespace:
            self._add_collective(schema, arguments, results)

    def _add_operator(
        self,
        schema: Schema,
        arguments: Arguments,
        tensors: list[Tensor],
        results: list[Tensor],
        flops: int,
    ) -> float:
        dtype = _main_dtype(tensors) if flops else ""
        size = bytes_touched(schema, arguments, results)
        comparisons = comparisons_of(schema.name, arguments)
        where = self._python.where
        return self._tally.add_operator(where, schema.full_name, size, (dtype, flops), comparisons)

    def _add_collective(self, schema: Schema, arguments: Arguments, results: list[Tensor]) -> None:
        kinds = (kind for pattern, kind in _COLLECTIVES.items() if re.search(pattern, schema.name))
        kind = next(kinds, None)
        if kind:
            returned = results if "functional" in schema.namespace else []
            buffers = [*map(tensors_among, arguments.values()), returned]
            size = max(sum(tensor.nbytes for tensor in buffer) for buffer in buffers)
            self._tally.add_collective(self._python.where, schema.full_name, kind, size)

    def _note_memory(self, schema: Schema, results: list[Tensor]) -> None:
        # torch.tensor() fills its result before the dispatcher sees it.
        is_new = schema.returns_new or schema.name == "lift_fresh"
        if schema.namespace == "c10d":  # these return their arguments, and don't declare it
            return
        for result in results:
            self._memory.note(result, is_new)

    def enter_compiled(self) -> None:
        """Its guards would notice the functions that the sync model replaces."""
        self._patches.close()
        self._missed_compiled_code |= not torch_operators.SEES_COMPILED_CODE

    def leave_compiled(self) -> None:
        self._patches.enter_context(self._syncs.patched())

    def call_in_compiled(self, builtin: Any) -> None:
        self._syncs.note_builtin(builtin)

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
                self._tally.add_operator(self._python.where, "a fused kernel", size)
                return kernel(*args)
            finally:
                self._seen_seconds += self._now() - start
                self._python.paused = False

        return counted

    def _allocating(self, allocate: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def noted(*args: Any) -> Tensor:
            tensor = allocate(*args)
            self._python.paused = True
            self._memory.note(tensor)
            self._python.paused = False
            return tensor

        return noted


def _main_dtype(tensors: list[Tensor]) -> str:
    """That of the largest, other than a mask or a workspace."""
    numbers = [each for each in tensors if each.dtype not in (torch.bool, torch.uint8)]
    return respelt(max(numbers or tensors, key=Tensor.numel).dtype)


def _named(schema: Schema, args: Any, kwargs: Any) -> Arguments:
    if schema.namespace == "higher_order":
        return {"operands": [args, list(kwargs.values())]}
    return dict(zip(schema.arguments, args, strict=False)) | kwargs  # type: ignore[no-any-return]


def _are_views_of(results: list[Tensor], tensors: list[Tensor]) -> bool:
    """Some operators return views that they don't declare, such as `_unsafe_view`."""
    if not (results and tensors) or {results[0].layout, tensors[0].layout} != {torch.strided}:
        return False
    return results[0].untyped_storage() is tensors[0].untyped_storage()
