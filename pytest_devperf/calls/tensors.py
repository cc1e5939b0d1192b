"""Finding the tensors that a call works on, and counting their bytes."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..compat.torch_internals import sparse_parts, tree_leaves


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and not is_lazy(leaf)]


def owned_tensors(tree: Any, depth: int = 4) -> Iterator[Tensor]:
    """The tensors of the modules and dataclasses in a pytree, and of its methods' objects."""
    for leaf in tree_leaves(tree):
        owner = _unwrapped(leaf)
        owner = owner.__self__ if inspect.ismethod(owner) else owner
        if isinstance(owner, nn.Module):
            tensors = *owner.parameters(), *owner.buffers()
            yield from itertools.filterfalse(is_lazy, tensors)
        elif dataclasses.is_dataclass(owner) and not isinstance(owner, type) and depth:
            values = [getattr(owner, field.name, None) for field in dataclasses.fields(owner)]
            yield from tensors_in(values)
            yield from owned_tensors(values, depth - 1)


def captured_tensors(fn: Any, depth: int = 3) -> Iterator[Tensor]:
    """The tensors that a callable reaches by itself: through its closure, globals or object."""
    fn = _unwrapped(fn)
    if not depth or isinstance(fn, nn.Module | type) or inspect.ismodule(fn):
        return
    if isinstance(fn, functools.partial):
        values = [fn.func, fn.args, fn.keywords]
    elif inspect.isfunction(fn):
        named = (fn.__globals__.get(name) for name in fn.__code__.co_names)
        values = [value for value in named if isinstance(value, Tensor | nn.Module)]
        values += [*_closure_values(fn), fn.__defaults__, fn.__kwdefaults__]
    else:
        owner = getattr(fn, "__self__", fn)
        values = [owner] if isinstance(owner, Tensor) else [getattr(owner, "__dict__", None)]
    try:
        leaves = tree_leaves(values)
    except RecursionError:  # a container that holds itself
        return
    yield from tensors_in(leaves)
    yield from owned_tensors(leaves)
    for leaf in leaves:
        if inspect.isfunction(leaf) or isinstance(leaf, torch.optim.Optimizer):
            yield from captured_tensors(leaf, depth - 1)


def _unwrapped(value: Any) -> Any:
    """The function inside decorators, such as `torch.compile` and `torch.no_grad`."""
    return inspect.unwrap(value) if inspect.isfunction(value) else value


def _closure_values(fn: Any) -> Iterator[Any]:
    for cell in fn.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


def graph_leaves(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors to whose `.grad` a backward pass from these would add."""
    pending = [tensor.grad_fn for tensor in tensors if not _is_stale(tensor) and tensor.grad_fn]
    seen = set(pending)
    while pending:
        new = {node for node, _ in pending.pop().next_functions if node} - seen
        seen |= new
        pending += new
    return [node.variable for node in seen if hasattr(node, "variable")]


def is_leaf(tensor: Tensor) -> bool:
    return not _is_stale(tensor) and tensor.is_leaf


def _is_stale(tensor: Tensor) -> bool:
    """Whether it is one of several views whose base has changed since, as FSDP's weights are."""
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return True
    return False


def is_strided(tensor: Tensor) -> bool:
    """Whether its shape and strides tell all about how its bytes are read."""
    special = tensor.is_quantized or tensor.is_nested or tensor.is_meta
    strided = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return strided and not (special or tensor.is_conj() or tensor.is_neg())


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor is just a strided view of memory, so that we can copy it bytewise."""
    if not (is_strided(tensor) and tensor.numel()):
        return False
    return tensor.untyped_storage().nbytes() > 0  # FSDP frees a storage and keeps its tensors


def extent(tensor: Tensor) -> tuple[int, int]:
    """The first byte of a plain tensor in its storage, and the byte after its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start = int(tensor.storage_offset()) * tensor.element_size()
    return start, start + (last + 1) * tensor.element_size()


def by_storage(tensors: Iterable[Tensor]) -> list[list[Tensor]]:
    """The distinct plain tensors, grouped by the memory that they are views of."""
    groups: dict[tuple[torch.device, int], dict[int, Tensor]] = {}
    for tensor in filter(is_plain, tensors):
        storage = tensor.device, tensor.untyped_storage().data_ptr()
        groups.setdefault(storage, {})[id(tensor)] = tensor
    return [list(group.values()) for group in groups.values()]


def count_bytes(tensors: Iterable[Tensor]) -> int:
    """Bytes of memory behind the tensors. What is given twice, or expanded, counts once."""
    total = 0
    by_address: dict[tuple[int, int], list[Tensor]] = {}
    for tensor in {id(each): each for each in tensors}.values():
        if is_plain(tensor):
            address = tensor.get_device(), tensor.untyped_storage().data_ptr()
            by_address.setdefault(address, []).append(tensor)
        else:
            total += _special_bytes(tensor)
    for views in by_address.values():
        total += _view_bytes(views[0]) if len(views) == 1 else _shared_bytes(views)
    return total


def _shared_bytes(tensors: list[Tensor]) -> int:
    """Of several views of one storage, which may overlap."""
    views = {(extent(tensor), _view_bytes(tensor)) for tensor in tensors}
    covered = 0
    end = 0
    for (start, stop), _ in sorted(views):
        covered += max(0, stop - max(start, end))
        end = max(end, stop)
    return min(covered, sum(size for _, size in views))


def _view_bytes(tensor: Tensor) -> int:
    """Windows that overlap, as those of `unfold` do, take only the memory that they span."""
    if tensor.is_contiguous():
        return tensor.nbytes
    start, stop = extent(tensor)
    sizes = (size for size, step in zip(tensor.shape, tensor.stride(), strict=True) if step)
    return min(math.prod(sizes) * tensor.element_size(), stop - start)


def _special_bytes(tensor: Tensor) -> int:
    parts = sparse_parts(tensor)
    if parts:
        return count_bytes(parts)
    return tensor.numel() * tensor.element_size()
