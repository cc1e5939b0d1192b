"""Every use of torch's private parts. A new release may break these."""

import collections
import contextlib
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree

F = TypeVar("F")

tree_flatten = _pytree.tree_flatten
tree_unflatten = _pytree.tree_unflatten
tree_leaves = _pytree.tree_leaves
tree_map = _pytree.tree_map
tree_map_only = _pytree.tree_map_only
int_mm = torch._int_mm
scaled_mm = torch._scaled_mm
quick_range = torch._C._profiler._RecordFunctionFast  # `record_function` without its Python
MODULE_CALL = torch.nn.Module._call_impl.__code__
BACKWARD_PASS = torch.autograd.graph._engine_run_backward.__code__
TORCH_FUTURE = torch._C.Future


class ProfiledEvent(NamedTuple):
    name: str
    start_ns: int
    duration_ns: int
    thread: int
    nbytes: int  # of an allocation, and negative for a release
    on_host: bool


class TimelineEvent(NamedTuple):
    name: str
    start_ns: int
    duration_ns: int
    on_host: bool
    shapes: list[list[int]]
    sequence: int  # which a backward node shares with the operator that made it
    correlation: int  # which a kernel shares with the call that launched it


PRIVATE_MODULES = "torch._"


def hook_tables(tensor: torch.Tensor) -> list[dict[int, Any]]:
    """Its hooks for before a gradient is added, and for after."""
    tables = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return [{} if table is None else table for table in tables]


def version_of(tensor: Tensor) -> int:
    """autograd's count of the writes to a tensor. Inference tensors have none."""
    return 0 if tensor.is_inference() else int(tensor._version)


def is_overwritten(tensor: Tensor) -> bool:
    """Whether a later call of a compiled CUDA graph has taken this output's memory."""
    try:
        tensor.data_ptr()
    except RuntimeError as error:
        return "overwritten" in str(error)
    return False


def graphs_awaiting_backward(device: torch.device) -> Any:
    """The manager of compiled CUDA graphs, if it replays none until a backward pass has run."""
    trees = sys.modules.get("torch._inductor.cudagraph_trees")
    if not trees:
        return None
    manager = trees.get_manager(device.index or 0, create_if_none_exists=False)
    return manager if manager and manager.running_forwards_with_pending_backwards else None


def forgo_backward(manager: Any) -> None:
    """torch's public way to say so, marking a step, would bind all later calls to marks."""
    manager.running_forwards_with_pending_backwards = False


def throttle_reasons(index: int) -> int:
    """NVML's bit mask."""
    handle = torch.cuda._get_pynvml_handler(index)
    return int(sys.modules["pynvml"].nvmlDeviceGetCurrentClocksThrottleReasons(handle))


def lower_right_bias(queries: int, keys: int) -> Tensor:
    """torch's `causal_lower_right` allocates two such masks, which nothing ever reads."""
    from torch.nn.attention.bias import CausalBias, CausalVariant

    bias = CausalBias.__new__(CausalBias)
    CausalBias.__init__(bias, CausalVariant.LOWER_RIGHT, queries, keys)
    return bias


def is_fake(tensor: Tensor) -> bool:
    return isinstance(tensor, torch._subclasses.FakeTensor)


def is_faking() -> bool:
    """Whether a `FakeTensorMode` is active."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def sparse_parts(tensor: Tensor) -> list[Tensor]:
    """A sparse tensor's indices and values, also where it isn't coalesced. Others have none."""
    if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.is_meta:
        return []
    data = tensor.data if tensor.layout != torch.strided else tensor
    if tensor.is_sparse:
        return [data._indices(), data._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [data.crow_indices(), data.col_indices(), data.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [data.ccol_indices(), data.row_indices(), data.values()]
    return []


def tree_is_leaf(value: Any) -> bool:
    return _pytree._get_node_type(value) not in _pytree.SUPPORTED_NODES


def inner_tensors(tensor: Tensor) -> tuple[Tensor, ...]:
    """The ordinary tensors with the values of a sparse tensor or a subclass, such as DTensor."""
    if hasattr(tensor, "__tensor_flatten__"):
        parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return tuple(part for part in parts if isinstance(part, Tensor))
    if tensor.layout != torch.strided or tensor.is_meta:
        return tuple(sparse_parts(tensor))
    kind: Any = type(tensor)
    if kind.__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return ()
    if tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg():
        memory = torch.empty(0, dtype=torch.uint8, device=tensor.device)
        return (memory.set_(tensor.untyped_storage()),)
    if kind in (Tensor, torch.nn.Parameter):
        return ()
    with torch._C.DisableTorchFunctionSubclass():
        return (tensor.detach().as_subclass(Tensor),)


def compilations() -> collections.Counter[object]:
    """How often torch.compile has compiled each function so far."""
    return collections.Counter(getattr(_dynamo("convert_frame"), "FRAME_COMPILE_COUNTER", ()))


def _dynamo(module: str) -> Any:
    """None until something has imported torch's compiler, which takes a second or two."""
    return sys.modules.get(f"torch._dynamo.{module}")


def compiled_versions() -> list[tuple[CodeType, CodeType]]:
    """Each code object that torch.compile has made, with the one that it stands in for."""
    utils = _dynamo("utils")
    if not utils:
        return []
    table = utils.orig_code_map
    versions = [ref() for ref in list(table.refs.values())]
    return [(code, table[code]) for code in versions if code]


def forget_compiled_code() -> None:
    """With the shapes that the compiler has seen, which decide what it makes dynamic.

    `torch.compiler.reset` would also break the exported programs that a fixture holds.
    """
    if not compiled_versions():
        return
    torch._dynamo.reset_code_caches()
    utils = _dynamo("utils")
    for table in (utils.orig_code_map, utils.guard_failures, utils.graph_break_reasons):
        table.clear()


def runs_a_graph(version: CodeType) -> bool:
    return any(name.startswith("__compiled_fn") for name in version.co_names)


def compile_wrappers() -> set[int]:
    """The ids of the code of the functions that `torch.compile` returns."""
    frames = _dynamo("eval_frame")
    inner = frames._TorchDynamoContext.__call__.__code__.co_consts if frames else ()
    return {id(each) for each in inner if isinstance(each, CodeType)}


def graph_break_at(file: str, line: int) -> tuple[str, int, str]:
    """The innermost file and line of the break that passes through this line, and its reason."""
    utils = _dynamo("utils")
    for found in reversed(utils.graph_break_reasons):
        if any((frame.filename, frame.lineno) == (file, line) for frame in found.user_stack):
            return found.user_stack[-1].filename, found.user_stack[-1].lineno, found.reason
    # A break with no operator before it ends no graph, so only the compiler's log has it.
    logged = [each for each in utils.get_compilation_metrics() if each.co_filename == file]
    above = [each for each in logged if each.restart_reasons and each.co_firstlineno <= line]
    nearest = max(above, key=lambda each: each.co_firstlineno, default=None)
    return file, line, min(nearest.restart_reasons) if nearest else ""


def why_not_compiled(code: CodeType, has_versions: bool) -> str:
    if has_versions:
        return "it has reached the limit on recompiles"
    for each in reversed(_dynamo("utils").get_compilation_metrics()):
        if (each.co_filename, each.co_firstlineno) == (code.co_filename, code.co_firstlineno):
            line = f"line {each.fail_user_frame_lineno}: " if each.fail_user_frame_lineno else ""
            return line + str(each.fail_reason or min(each.restart_reasons or [""]))
    return ""


def failed_guard(code: CodeType) -> str:
    failures = _dynamo("utils").guard_failures.get(code)
    return str(getattr(failures[-1], "reason", failures[-1])) if failures else ""


def recompile_guard(error: BaseException) -> str:
    """The guard that failed, if the error comes from the stance `fail_on_recompile`."""
    text = str(error)
    if "fail_on_recompile" not in text:
        return ""
    guards = [line.partition(": ")[2] for line in text.splitlines() if line.strip()[:2] == "- "]
    return guards[0] if guards else "a guard fails"


def compile_stance(stance: str) -> contextlib.AbstractContextManager[object]:
    compiled = compiled_versions()
    return torch.compiler.set_stance(stance) if compiled else contextlib.nullcontext()


def never_compile(fn: F) -> F:
    """For a callback of ours, which may run in the middle of a compiled function."""
    frames = _dynamo("eval_frame")
    if frames:
        frames.skip_code(fn.__code__)  # type: ignore[attr-defined]
    return fn


def join_fake_group(initialize: Callable[..., None], size: int) -> None:
    """As its rank 0, by `init_process_group`. Its collectives move nothing."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    initialize("fake", store=FakeStore(), rank=0, world_size=size)


def pending_collectives() -> int:
    """How many functional collectives nobody has waited for yet."""
    count = getattr(getattr(torch._C, "_distributed_c10d", None), "_get_work_registry_size", int)
    return int(count())


def collectives_started() -> int | None:
    """How many collectives this rank has started on the default group, if it has one."""
    with contextlib.suppress(AttributeError, RuntimeError):
        group: Any = torch.distributed.group.WORLD
        return int(group._get_sequence_number_for_group())
    return None


def abort_process_groups() -> None:
    torch.distributed.distributed_c10d._abort_process_group()


def wait_for_collectives(tensor: Tensor) -> None:
    for part in inner_tensors(tensor):
        wait_for_collectives(part)
    if type(tensor) is Tensor:
        torch.ops._c10d_functional.wait_tensor(tensor)


def profiler_is_running() -> bool:
    return bool(torch._C._autograd._profiler_enabled())


def profiled_events(profile: Any) -> Iterator[ProfiledEvent]:
    """From the raw events, which are far quicker to get than the public, parsed ones."""
    for raw in profile.kineto_results.events() if profile.kineto_results else ():
        span = (raw.start_ns(), raw.duration_ns())
        on_host = raw.device_type().name == "CPU"
        yield ProfiledEvent(raw.name(), *span, raw.start_thread_id(), raw.nbytes(), on_host)


def timeline(profile: Any) -> list[TimelineEvent]:
    return [
        TimelineEvent(
            *(raw.name(), raw.start_ns(), raw.duration_ns(), raw.device_type().name == "CPU"),
            *(raw.shapes(), raw.sequence_nr(), raw.correlation_id()),
        )
        for raw in (profile.kineto_results.events() if profile.kineto_results else ())
        if not (raw.is_async() and raw.device_type().name == "CPU")
    ]


def spin_kernel(device_module: Any) -> Any:
    """The function that keeps the device busy for a number of cycles, or None."""
    return getattr(device_module, "_sleep", None)


def end_allocating_to_pool(device: torch.device, pool: Any) -> None:
    getattr(torch._C, f"_{device.type}_endAllocateToPool")(device.index or 0, pool)


def in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def running_backward_node() -> int | None:
    """Its number, which `newest_backward_node` gave just after its forward operator was called."""
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def newest_backward_node() -> int:
    return int(torch._C._autograd._get_sequence_nr()) - 1
