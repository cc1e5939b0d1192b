"""Walking all that a call can reach: its arguments, its object, its closure and its globals."""

import array
import collections
import functools
import gc
import io
import itertools
import operator
import queue
import random
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..names import file_of, is_installed, names_in
from ..torch_compat import inner_tensors
from . import holders
from .call import Call
from .holders import ATOMS, WHOLE, Holder
from .tensors import is_plain

_MOST_HOLDERS = 200_000
# The objects of these packages have further state in native code, threads or other processes, so
# putting back only their attributes would break them. The same holds for the standard library.
_NOT_ENTERED = (
    *("_pytest.", "pluggy.", "pytest_devperf.", "pytest_benchmark.", "hypothesis.", "triton."),
    *(
        "torch._",
        "torch.distributed.",
        "torch.fx.",
        "torch.library.",
        "torch.utils.data.dataloader.",
    ),
)
_PLAIN_STANDARD_MODULES = {"types", "argparse", "collections"}
_GENERATORS = torch.Generator, random.Random, np.random.Generator, np.random.RandomState
_NO_STATE = type, types.ModuleType, threading.Thread, random.SystemRandom

_Place = tuple[Holder | None, Any, str]  # a holder, the key in it, and what follows in the path


class Reach:
    """The mutable objects that a call can reach, each with its content at the time of the walk."""

    def __init__(self, call: Call) -> None:
        self.holders: list[Holder] = []
        self.tensors: list[Tensor] = []
        self.places: dict[int, _Place] = {}  # where each object was first found, by its id
        self.streams: list[Any] = []  # iterators and queues, which can't be put back
        self.generators: list[Any] = []  # of random numbers
        self.device_streams: list[torch.Stream] = []  # only those of the plain type
        self.functions: list[types.FunctionType] = []
        self.shared: set[int] = set()  # the ids of tensors that some object's attribute leads to
        self.has_lazy_module = False
        self._alive: list[Any] = []  # so that no id is used twice
        self._pending: collections.deque[tuple[Any, _Place]] = collections.deque()
        self._globals: list[holders.Globals] = []
        self._met_tensor = False
        roots = {f"args[{index}]": value for index, value in enumerate(call.args)} | call.kwargs
        for label, value in {
            "": call.fn,
            **roots,
            ".steps": call.also_uses,
            ".fn": call.wraps,
        }.items():
            self._walk(value, (None, None, label))
        for module in self._globals:  # which grows meanwhile
            self._walk_globals(module)

    def path(self, value: Any) -> str:
        holder, key, label = self.places[id(value)]
        return ((holder.path(key) if holder else "") + label).lstrip(".")

    def spent(self) -> set[str]:
        """The paths of the iterators and queues that are used up."""
        return {self.path(stream) for stream in self.streams if _is_spent(stream)}

    def _walk_globals(self, module: holders.Globals) -> None:
        module.is_global = True
        self.holders.append(module)
        for name, value in module.saved.items():
            first, self._met_tensor = len(self.holders), False
            self._walk(value, (module, name, ""))
            for holder in self.holders[first:]:
                holder.is_global = not self._met_tensor

    def _walk(self, root: Any, place: _Place) -> None:
        self._pending.append((root, place))
        while self._pending:
            value, place = self._pending.popleft()
            kind = type(value)  # not isinstance, which a proxy object would intercept
            if issubclass(kind, Tensor):
                self._met_tensor = True
                if not _is_argument(place):
                    self.shared.add(id(value))
            if kind in ATOMS or id(value) in self.places or len(self.holders) > _MOST_HOLDERS:
                continue
            self.places[id(value)] = place
            self._alive.append(value)
            self._visit(value, kind, place)

    def _visit(self, value: Any, kind: type, place: _Place) -> None:
        if issubclass(kind, Tensor):
            self._visit_tensor(value, place)
        elif kind is types.FunctionType:
            self._visit_function(value, place)
        elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            self._follow(value.__self__, place, ".self" * (place[0] is None and not place[2]))
            self._follow(getattr(value, "__func__", None), place)
        elif issubclass(kind, functools.partial):
            self._follow((value.func, value.args, value.keywords), place)
        elif issubclass(kind, _NO_STATE):
            return
        elif issubclass(kind, _GENERATORS):
            self.generators.append(value)
        elif kind is torch.Stream:
            self.device_streams.append(value)
        elif issubclass(kind, io.IOBase):
            if not value.closed and value.readable() and value.seekable():
                self._hold(holders.Position, value, place)
        elif issubclass(kind, nn.modules.lazy.LazyModuleMixin) and value.has_uninitialized_params():
            self.has_lazy_module = True  # its first call changes it for good
        else:
            self._visit_content(value, kind, place)
            self._visit_attributes(value, kind, place)

    def _visit_content(self, value: Any, kind: type, place: _Place) -> None:
        if issubclass(kind, dict):
            self._hold(holders.Entries, value, place)
        elif issubclass(kind, list | set | collections.deque):
            self._hold(holders.Members, value, place)
        elif issubclass(kind, tuple | frozenset):
            self._follow_items(tuple(value), place)
        elif issubclass(kind, np.ndarray):
            if value.flags.writeable and not (value.dtype.hasobject or kind is np.memmap):
                self._hold(holders.Buffer, value, place)
        elif kind in (bytearray, array.array):
            self._hold(holders.Buffer, value, place)

    def _visit_attributes(self, value: Any, kind: type, place: _Place) -> None:
        if not (
            issubclass(kind, nn.Module | torch.optim.Optimizer) or _is_entered(kind.__module__)
        ):
            if issubclass(kind, Iterator | queue.Queue | queue.SimpleQueue):
                self.streams.append(value)
            elif callable(value):  # a decorator's object, such as functools.cache's
                self._follow(attributes_of(value).get("__wrapped__"), place)
            return
        if kind.__dictoffset__ and id(attributes := attributes_of(value)) not in self.places:
            self.places[id(attributes)] = place
            self._hold(holders.Attributes, attributes, place)
        if holders.Slots.of(kind):
            self._hold(holders.Slots, value, place)

    def _visit_tensor(self, tensor: Tensor, place: _Place) -> None:
        if nn.parameter.is_lazy(tensor):
            return
        self.tensors.append(tensor)
        if is_plain(tensor):
            self._hold(holders.View, tensor, place)
        else:
            self._follow(inner_tensors(tensor), place)
        if tensor.is_leaf:
            self._follow(tensor.grad, place, ".grad")
        for name, value in vars(tensor).items():
            self._follow(value, place, f".{name}")

    def _visit_function(self, fn: types.FunctionType, place: _Place) -> None:
        if not _is_entered(fn.__globals__.get("__name__")):
            self._follow(vars(fn).get("__wrapped__"), place)
            return
        self.functions.append(fn)
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            if id(cell) not in self.places:
                self.places[id(cell)] = place
                self._hold(holders.Variable, cell, (*place[:2], f"{place[2]}.{name}"))
        self._follow((fn.__defaults__, fn.__kwdefaults__), place)
        self._hold(holders.Attributes, vars(fn), place)
        if not is_installed(fn.__code__.co_filename):
            names = names_in(fn.__code__)
            found = (fn.__globals__.get(name) for name in names)
            modules = [vars(value) for value in found if type(value) is types.ModuleType]
            own = [module for module in modules if not is_installed(module.get("__file__"))]
            self._globals += (holders.Globals(space, names) for space in (fn.__globals__, *own))

    def _hold(self, kind: type[Holder], target: Any, place: _Place) -> None:
        self.holders.append(holder := kind(target, *place))
        for key, value in holder.saved.items():
            if type(value) is holders.Items:
                self._follow_items(value, (holder, WHOLE, ""))
            elif type(value) not in ATOMS and type(value) is not holders.Layout:
                self._pending.append((value, (holder, key, "")))

    def _follow_items(self, items: tuple[Any, ...], place: _Place) -> None:
        if not ATOMS.issuperset(map(type, items)):
            for index, item in enumerate(items):
                self._follow(item, place, f"[{index}]")

    def _follow(self, value: Any, place: _Place, label: str = "") -> None:
        self._pending.append((value, (place[0], place[1], place[2] + label)))


def _is_argument(place: _Place) -> bool:
    """Whether the way to it leads from an argument through plain containers only."""
    holder, _, label = place
    while holder and type(holder) in (holders.Entries, holders.Members):
        label, holder = holder.label, holder.parent
    return holder is None and bool(label) and not label.startswith(".")


@functools.cache
def _is_entered(module: str | None) -> bool:
    top = str(module).partition(".")[0]
    if top in sys.stdlib_module_names:
        return top in _PLAIN_STANDARD_MODULES or not is_installed(file_of(sys.modules.get(top)))
    return not f"{module}.".startswith(_NOT_ENTERED)


def attributes_of(value: Any) -> dict[str, Any]:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes if isinstance(attributes, dict) else {}


def _is_spent(stream: Any, depth: int = 4) -> bool:
    """Whether an iterator or a queue has nothing left, as far as that shows without taking any."""
    if isinstance(stream, types.GeneratorType):
        return stream.gi_frame is None
    if isinstance(stream, queue.Queue | queue.SimpleQueue):
        return stream.empty()
    if hasattr(stream, "__length_hint__"):
        return operator.length_hint(stream, -1) == 0
    if isinstance(stream, itertools.cycle) or not depth:
        return False
    parts = [
        *gc.get_referents(stream),
        *attributes_of(stream).values(),
    ]  # as of map or a DataLoader
    parts += [item for part in parts if type(part) is tuple for item in part]
    return any(_is_spent(part, depth - 1) for part in parts if isinstance(part, Iterator))
