"""Watching the operators that a call runs, through torch's private dispatcher."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _python_dispatch

Run = Callable[[], Any]

SEQUENCES = list, tuple
_KEYS = torch._C.DispatchKey
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_NO_DATA = re.compile(
    r"(new_)?empty|resize_|set_|lift_fresh$|record_stream|wait_tensor|_wrap_tensor|is_pinned"
)
_GENERATED = "torch._inductor.runtime.compile_tasks."
# Each is one operator that calls the products of a whole layer.
_LAYERS = "_transformer_encoder_layer_fwd", "_native_multi_head_attention"
# The ids of the code that torch runs to hand an operator to a mode, some of it only once.
OPERATOR_LOOKUPS = {
    id(function.__code__)
    for function in (
        torch._ops._Ops.__getattr__,
        torch._ops._OpNamespace.__getattr__,
        torch._ops.OpOverloadPacket.__getattr__,
        torch._library.simple_registry.find_torch_dispatch_rule,
    )
}
COMPILER_RUNTIME = tuple(
    str(Path(torch.__file__).parent / name)
    for name in ("_inductor", "_functorch/_aot_autograd", "_functorch/aot_autograd")
)
SEES_COMPILED_CODE = hasattr(_python_dispatch.TorchDispatchMode, "ignore_compile_internals")


class Schema(NamedTuple):
    """What an operator's declaration says."""

    namespace: str
    name: str
    arguments: tuple[str, ...] = ()
    tensors: tuple[str, ...] = ()  # the arguments that may hold tensors
    written: frozenset[str] = frozenset()
    outs: frozenset[str] = frozenset()  # written, and not read
    returns_new: bool = True
    is_view: bool = False
    is_composite: bool = False  # it only calls other operators
    is_fused_on_cuda: bool = False  # though it is composite elsewhere
    has_cuda_kernel: bool = False

    @property
    def full_name(self) -> str:
        return f"{self.namespace}::{self.name}"

    @property
    def is_custom(self) -> bool:
        return self.namespace not in ("aten", "prim", "profiler") and "c10d" not in self.namespace

    @property
    def may_have_own_kernel(self) -> bool:
        """Whether it works by itself if it calls no other operator that does."""
        return self.is_custom and not self.is_composite


class OperatorCall(NamedTuple):
    """One run of an operator."""

    operator: Any
    args: Any
    kwargs: dict[str, Any]
    result: Any
    tensors: list[Tensor]  # among its arguments
    results: list[Tensor]

    @staticmethod
    def of(operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> "OperatorCall":
        tensors = tensors_among([args, list(kwargs.values())])
        return OperatorCall(operator, args, kwargs, result, tensors, tensors_among(result))

    @property
    def schema(self) -> Schema:
        return schema_of(self.operator)

    @property
    def is_alias(self) -> bool:
        """Some operators return views that they don't declare, such as `_unsafe_view`."""
        schema = self.schema
        if not (schema.returns_new and self.results and self.tensors) or "c10d" in schema.namespace:
            return False
        if {self.results[0].layout, self.tensors[0].layout} != {torch.strided}:
            return False
        return self.results[0].untyped_storage() is self.tensors[0].untyped_storage()

    @property
    def moves_no_data(self) -> bool:
        schema = self.schema
        has_tensors = self.results or self.tensors
        is_bookkeeping = not has_tensors or schema.namespace in ("prim", "profiler")
        return schema.is_view or is_bookkeeping or bool(_NO_DATA.match(schema.name))


@functools.cache
def schema_of(operator: Any) -> Schema:
    if not isinstance(operator, torch._ops.OpOverload):  # such as flex_attention
        return Schema("higher_order", operator.name(), ("operands",), ("operands",))
    declared = operator._schema
    written = [each for each in declared.arguments if each.alias_info and each.alias_info.is_write]
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operator.name())
    is_known = torch._C._dispatch_has_kernel(operator.name())
    return Schema(
        operator.namespace,
        operator._opname,
        tuple(each.name for each in declared.arguments),
        tuple(each.name for each in declared.arguments if "Tensor" in str(each.type)),
        frozenset(each.name for each in written),
        frozenset(each.name for each in written if each.is_out),
        returns_new=not any(each.alias_info for each in declared.returns),
        is_view=operator.is_view or torch.Tag.inplace_view in operator.tags,
        is_composite=is_known and has(_KEYS.CompositeImplicitAutograd) and not has(_KEYS.CPU),
        is_fused_on_cuda=is_known and operator.namespace == "aten" and has(_KEYS.CUDA),
        has_cuda_kernel=is_known and (has(_KEYS.CUDA) or has(_KEYS.CompositeExplicitAutograd)),
    )


class OperatorMode(_python_dispatch.TorchDispatchMode):
    """Hands `dispatch` each operator on plain tensors. Compiled code stays compiled."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import it

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch._C._get_dispatch_mode(_FAKE):  # DTensor finds shapes so, which is no work
            return func(*args, **(kwargs or {}))
        for kind in types:
            # A subclass turns it into operators on plain tensors. `p.data` names Parameter here.
            if kind.__torch_dispatch__ is not Tensor.__torch_dispatch__:
                return NotImplemented
        return self.dispatch(func, args, kwargs or {})

    def opened(self, operator: Any, tensors: list[Tensor], args: Any, kwargs: Any) -> Run | None:
        """Runs the operator so that those which it calls are seen, if it is made of others."""
        schema = schema_of(operator)
        if not (schema.is_composite or schema.is_custom or schema.name in _LAYERS):
            return None
        if any(each.layout != torch.strided or each.is_nested for each in tensors):
            return None
        if schema.is_fused_on_cuda and any(each.is_cuda for each in tensors):
            return None
        if schema.is_composite:
            run = functools.partial(operator._op_dk, _KEYS.CompositeImplicitAutograd)
        elif schema.namespace == "higher_order" or not tensors:
            return None
        elif schema.is_custom and any(each.is_cuda for each in tensors):
            if not schema.has_cuda_kernel:  # a fallback that is written in Python takes no mode
                return functools.partial(operator, *args, **kwargs)
            run = functools.partial(operator.redispatch, torch._C.DispatchKeySet(_KEYS.CUDA))
        elif (schema.is_custom or schema.name in _LAYERS) and all(each.is_cpu for each in tensors):
            run = functools.partial(operator.redispatch, torch._C.DispatchKeySet(_KEYS.CPU))
        else:
            return None

        def watched() -> Any:
            with self:
                return run(*args, **kwargs)

        return watched


def is_subclass_constructor(builtin: Any) -> bool:
    """`Tensor.__new__(cls, data)` fails under a mode, which makes a plain tensor of its result."""
    return builtin is Tensor.__new__


def modes_suspended() -> contextlib.AbstractContextManager[object]:
    return _python_dispatch._disable_current_modes()


def registered_flops(call: OperatorCall) -> int | None:
    """By the formula that torch, or an operator's author, has given torch's FLOP counter."""
    from torch.utils.flop_counter import flop_registry

    formula = flop_registry.get(getattr(call.operator, "overloadpacket", call.operator))
    return int(formula(*call.args, **call.kwargs, out_val=call.result)) if formula else None


def is_generated(space: dict[str, Any]) -> bool:
    """Whether these are the globals of a module that Inductor has written."""
    return str(space.get("__name__")).startswith(_GENERATED)


def is_compilers_piece(module: Any) -> bool:
    """Under DDP, torch.compile cuts a graph into modules whose names tell the user nothing."""
    module = module._modules.get("_orig_mod", module)
    made_in = type(module).__module__
    if made_in.startswith("torch.fx"):
        return any(name.startswith("compiled_submod_") for name, _ in module.named_children())
    return made_in.startswith("torch._dynamo.backends")


def sources_of(generated: str, number: int) -> list[tuple[str, int]]:
    """The files and lines that a line of Inductor's code was compiled from, the innermost first."""
    look_up = sys.modules["torch._inductor.codecache"].PyCodeCache.stack_frames_for_code
    look_up.cache_clear()  # other lines may have compiled to the same file since
    frames = look_up(generated, number) or ()
    return [(frame["filename"], frame["line"]) for frame in frames]


def fused_kernels(space: dict[str, Any]) -> list[str]:
    return [name for name, value in space.items() if name.startswith("cpp_") and callable(value)]


GENERATED_ALLOCATOR = "empty_strided_cpu"  # it goes past the dispatcher


def operator_called_by(builtin: Any) -> str:
    """The name of the operator, if this is torch's function or a tensor's method for one."""
    is_method = issubclass(type(builtin.__self__), torch.Tensor)
    if not (is_method or str(builtin.__module__).startswith("torch")):
        return ""
    return _aten_name(builtin.__name__)


@functools.cache
def _aten_name(name: str) -> str:
    return f"aten::{name}" if torch._C._jit_get_schemas_for_operator(f"aten::{name}") else ""


def tensors_among(value: Any) -> list[Tensor]:
    """In an operator's arguments or results. It is far quicker than a pytree."""
    if isinstance(value, Tensor):
        return [value]
    tensors = []
    for item in value if isinstance(value, SEQUENCES) else ():
        if isinstance(item, Tensor):
            tensors.append(item)
        elif isinstance(item, SEQUENCES):
            tensors += tensors_among(item)
    return tensors
