"""The walk over all that a call can reach: its arguments, object, closure, classes and globals."""

import array
import collections
import contextlib
import contextvars
import ctypes
import io
import mmap
import queue
import random
import sys
import threading
import types
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...compat.torch_internals import inner_tensors, sparse_parts
from ...gc_pause import gc_paused
from ...names import file_of, is_installed, names_in
from ...units import MIB, format_size
from ..call import Call
from ..tensors import graph_leaves, is_leaf, is_plain, is_strided
from . import holders
from .holders import ATOMS, Content, Holder
from .objects import (
    NO_ATTRIBUTES,
    attributes_of,
    is_entered,
    mapping_under,
    native_members,
    own_modules,
    stood_for,
)
from .tensor_holders import Gradient, Hooks, TensorAttributes, TensorView

_MOST_OBJECTS = 400_000  # a large mixture of experts has about half as many
_LARGE_CONTAINER = 1000  # items; it is likely a data set, so it comes last
_MOST_IN_LARGE_CONTAINERS = 50_000  # each is read again after a call, so they cost time
_LARGEST_MAPPING = 256 * MIB  # a mapped file may be far larger than the memory and the disk
_GENERATORS = torch.Generator, random.Random, np.random.Generator, np.random.RandomState
_NO_STATE = types.ModuleType, threading.Thread, random.SystemRandom
_CONSUMABLE = Iterator, queue.Queue, queue.SimpleQueue
_METHODS = types.MethodType, types.BuiltinMethodType, types.MethodWrapperType


class _Step(NamedTuple):
    value: Any
    path: str
    is_argument: bool = False  # it is one, or plain containers lead to it from one


class Reach:
    """The mutable objects that some roots lead to, each with its content at the time."""

    def __init__(self, roots: Mapping[str, Any], known: Collection[int] = ()) -> None:
        """A root whose name starts with a dot is no argument. `known` ids are passed over."""
        self.contents: dict[Holder, Content] = {}
        self.tensors: list[Tensor] = []
        self.arrays: list[Tensor] = []  # views of numpy's arrays
        self.paths: dict[int, str] = {}  # where each object was first found, by its id
        self.shared: set[int] = set()  # the ids of tensors that aren't only arguments
        self.iterators: list[Any] = []  # and queues, which can't be put back
        self.generators: list[Any] = []  # of random numbers
        self.device_streams: list[torch.Stream] = []
        self.optimizers: list[Any] = []
        self.has_lazy_module = False
        self.limit_reached = ""  # says what isn't put back for that reason
        self.too_large = ""  # names a mapping that can't be saved
        # The address of what other processes may share, by its id or its storage's address.
        self.mapped: dict[int, int] = {}
        self._known = known
        self._alive: list[Any] = []  # so that no id is used twice
        self._pending: collections.deque[_Step] = collections.deque()
        self._large: list[Iterator[_Step]] = []
        self._globals: list[Holder] = []  # a class's attributes count as such
        self._tensors_met = 0
        with gc_paused():  # or it would walk the growing contents again and again
            for name, value in roots.items():
                self._walk(_Step(value, name.lstrip("."), not name.startswith(".")))
            for module in self._globals:  # which grows meanwhile
                self._walk_globals(module)
            self._walk_large_containers()

    @staticmethod
    def of(call: Call) -> "Reach":
        arguments = {f"args[{index}]": value for index, value in enumerate(call.args)}
        others = {".steps": call.also_uses, ".fn": call.wraps}
        return Reach({".": call.fn} | arguments | call.kwargs | others)

    def _walk_globals(self, module: Holder) -> None:
        module.is_global = True
        self.contents[module] = module.read()
        for name, value in self.contents[module].items():
            holders_before = len(self.contents)
            tensors_before = self._tensors_met
            self._walk(_Step(value, module.path_of(name)))
            added = len(self.contents) - holders_before
            for holder, _ in zip(reversed(self.contents), range(added), strict=False):
                holder.is_global = self._tensors_met == tensors_before

    def _walk_large_containers(self) -> None:
        limit = len(self.paths) + _MOST_IN_LARGE_CONTAINERS
        for items in self._large:  # which grows meanwhile
            for step in items:
                if len(self.paths) > limit:
                    self._note_too_many(step.path)
                    return
                self._walk(step)

    def _note_too_many(self, path: str) -> None:
        note = f"it reaches too many objects: from {path} on, they are not put back between calls"
        self.limit_reached = self.limit_reached or note

    def _walk(self, root: _Step) -> None:
        self._pending.append(root)
        while self._pending:
            step = self._pending.popleft()
            value = step.value
            kind = type(value)  # not isinstance, which a proxy object would intercept
            if issubclass(kind, Tensor):
                self._tensors_met += 1
                if not step.is_argument:
                    self.shared.add(id(value))
            if kind in ATOMS or id(value) in self.paths or id(value) in self._known:
                continue
            if len(self.paths) >= _MOST_OBJECTS:
                self._note_too_many(step.path)
                continue
            self.paths[id(value)] = step.path
            self._alive.append(value)
            self._visit(step, kind)

    def _visit(self, step: _Step, kind: type) -> None:
        value = step.value
        if issubclass(kind, Tensor):
            self._visit_tensor(value, step.path)
        elif kind is types.FunctionType:
            self._visit_function(value, step.path)
        elif kind in _METHODS:
            self._follow(value.__self__, step.path or "self")
            self._follow(getattr(value, "__func__", None), step.path)
        elif issubclass(kind, type):
            self._visit_class(value)
        elif issubclass(kind, _NO_STATE):
            return
        elif issubclass(kind, _GENERATORS):
            self.generators.append(value)
        elif kind is torch.Stream:
            self.device_streams.append(value)
        elif issubclass(kind, io.IOBase):
            self._visit_file(value, step.path)
        elif issubclass(kind, nn.modules.lazy.LazyModuleMixin) and value.has_uninitialized_params():
            self.has_lazy_module = True  # its first call changes it for good
        else:
            self._visit_content(step, kind)
            self._visit_attributes(value, kind, step.path)

    def _visit_content(self, step: _Step, kind: type) -> None:
        value = step.value
        if issubclass(kind, dict):
            self._hold(holders.Entries(value, step.path), step.is_argument)
        elif issubclass(kind, holders.COLLECTIONS):
            self._hold(holders.Members(value, step.path), step.is_argument)
        elif issubclass(kind, tuple | frozenset):
            self._follow_items(tuple(value), step.path, step.is_argument)
        elif issubclass(kind, np.ndarray):
            self._visit_array(value, step.path)
        elif issubclass(kind, bytearray | array.array):
            self._hold(holders.Buffer(value, step.path))
        elif issubclass(kind, mmap.mmap | ctypes.Array):
            self._visit_mapping(value, step.path)
        elif kind is torch.UntypedStorage:
            memory = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)
            self._follow(memory, step.path)
        elif kind is contextvars.ContextVar:
            self._hold(holders.ContextVariable(value, step.path))

    def _visit_file(self, file: io.IOBase, path: str) -> None:
        if not file.closed and file.readable() and file.seekable():
            self._hold(holders.File(file, path))

    def _visit_array(self, given: np.ndarray[Any, Any], path: str) -> None:
        values = np.asarray(given)
        mapping = mapping_under(values)
        if mapping is not None:  # or its bytes would be saved a second time
            self.paths.setdefault(id(mapping), path)
        if not values.flags.writeable:
            return
        if mapping is not None and (mapping.closed or self._is_too_large(values.nbytes, path)):
            return
        try:
            view = torch.from_numpy(values)
        except (TypeError, ValueError):  # torch lacks its dtype, or its negative strides
            if values.dtype == object or not values.dtype.hasobject:
                self._hold(holders.Elements(values, path))
        else:
            self.arrays.append(view)
            self.paths[id(view)] = path
            self.shared.add(id(view))
        if mapping is not None:
            self.mapped |= dict.fromkeys((id(values), values.ctypes.data), values.ctypes.data)

    def _visit_mapping(self, value: Any, path: str) -> None:
        with contextlib.suppress(ValueError), memoryview(value) as view:  # it may be closed
            if not (view.readonly or self._is_too_large(view.nbytes, path)):
                self._hold(holders.Buffer(value, path))
                self.mapped[id(value)] = np.frombuffer(view, np.uint8).ctypes.data

    def _is_too_large(self, size: int, path: str) -> bool:
        if size > _LARGEST_MAPPING:
            self.too_large = f"{path} maps over {format_size(_LARGEST_MAPPING)} for writing"
        return size > _LARGEST_MAPPING

    def _visit_attributes(self, value: Any, kind: type, path: str) -> None:
        if issubclass(kind, torch.optim.Optimizer):
            self.optimizers.append(value)
        is_always_entered = issubclass(kind, nn.Module | torch.optim.Optimizer | threading.local)
        if is_always_entered or is_entered(kind.__module__):
            attributes = attributes_of(value)
            if attributes is not NO_ATTRIBUTES and id(attributes) not in self.paths:
                self.paths[id(attributes)] = path
                self._hold(holders.Attributes(attributes, path))
            if holders.Slots.of(kind):
                self._hold(holders.Slots(value, path))
            self._follow(kind, path)
            self._follow_items(native_members(value, kind), path, is_argument=False)
        elif issubclass(kind, _CONSUMABLE) and kind not in weakref.ProxyTypes:
            self.iterators.append(value)
        self._follow(stood_for(value, kind), path)

    def _visit_class(self, kind: type) -> None:
        module = kind.__module__
        if is_entered(module) and not is_installed(file_of(sys.modules.get(module))):
            self._globals.append(holders.ClassAttributes(kind, kind.__name__))
            self._follow((vars(kind).get("__call__"), *kind.__bases__), kind.__name__)

    def _visit_tensor(self, tensor: Tensor, path: str) -> None:
        if nn.parameter.is_lazy(tensor):
            return
        self.tensors.append(tensor)
        if is_plain(tensor) and tensor.is_cpu and tensor.is_shared():
            address = tensor.untyped_storage().data_ptr()
            self.mapped[address] = address
        is_empty = is_strided(tensor) and not tensor.numel()
        if is_plain(tensor) or is_empty or sparse_parts(tensor):  # `out=` resizes an empty one
            self._hold(TensorView(tensor, path))
        if not is_plain(tensor):
            self._follow(inner_tensors(tensor), path)
        if not is_leaf(tensor):
            self._follow(graph_leaves([tensor]), f"{path}.leaves")
        if is_leaf(tensor) or tensor.retains_grad:
            self._hold(Gradient(tensor, path))
        self._hold(TensorAttributes(tensor, path))
        hooks = Hooks(tensor, path)
        self.contents[hooks] = hooks.read()  # they aren't followed, as most are FSDP's and the like
        for name, value in vars(tensor).items():
            self._follow(value, f"{path}.{name}")

    def _visit_function(self, fn: types.FunctionType, path: str) -> None:
        if not is_entered(fn.__globals__.get("__name__")):
            self._follow(vars(fn).get("__wrapped__"), path)
            return
        variables: list[Any] = []
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            variable = holders.ClosureVariable(cell, name)
            variables += variable.read().values()
            if id(cell) not in self.paths:
                self.paths[id(cell)] = name
                self._hold(variable)
        self._follow((fn.__defaults__, fn.__kwdefaults__), path)
        self._hold(holders.Attributes(vars(fn), path))
        if not is_installed(fn.__code__.co_filename):
            names = names_in(fn.__code__)
            modules = own_modules(names, fn.__globals__, variables)
            spaces = [fn.__globals__, *(vars(module) for module in modules)]
            self._globals += (holders.Globals(space, names) for space in spaces)

    def _hold(self, holder: Holder, is_argument: bool = False) -> None:
        content = holder.read()
        self.contents[holder] = content
        items = content.get(holders.WHOLE)
        if type(items) is holders.Items:
            self._follow_items(items, holder.path, is_argument)
        elif type(items) is not holders.ViewLayout and not ATOMS.issuperset(
            map(type, content.values())
        ):
            steps = (_Step(v, holder.path_of(key), is_argument) for key, v in content.items())
            self._enqueue(steps, len(content))

    def _follow_items(self, items: tuple[Any, ...], path: str, is_argument: bool) -> None:
        if not ATOMS.issuperset(map(type, items)):
            steps = (_Step(item, f"{path}[{n}]", is_argument) for n, item in enumerate(items))
            self._enqueue(steps, len(items))

    def _enqueue(self, steps: Iterator[_Step], count: int) -> None:
        if count > _LARGE_CONTAINER:
            self._large.append(steps)
        else:
            self._pending.extend(steps)

    def _follow(self, value: Any, path: str) -> None:
        self._pending.append(_Step(value, path))
