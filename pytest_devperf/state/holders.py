"""Reading and writing any mutable object as a mapping from keys to values."""

import array
import collections
import contextlib
import operator
import types
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..compat.torch_internals import sparse_parts

Content = dict[Any, Any]

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
ABSENT: Any = object()  # the value of a key that isn't there
WHOLE: Any = object()  # the key of a list's items, of a dict's order, and the like


class Items(tuple[Any, ...]):
    """The members of a list, a deque or a set, or a dict's keys."""


class Layout(NamedTuple):
    """Which memory a tensor stands for. `x.data = y` and `x.t_()` change it."""

    key: list[Any]
    view: Tensor


def same(old: Any, new: Any) -> bool:
    """Plain values are compared by equality, and all others by identity."""
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is Items:
        if len(old) != len(new):
            return False
        return all(map(operator.is_, old, new)) or all(map(same, old, new))
    if type(old) is Layout:
        return bool(old.key == new.key)
    return type(old) in ATOMS and bool(old == new)


class Holder:
    """One mutable object, with the path by which the call reaches it."""

    __slots__ = ("is_global", "path", "target")

    def __init__(self, target: Any, path: str) -> None:
        self.target = target
        self.path = path
        self.is_global = False  # it is reached through a global that leads to no tensor

    def read(self) -> Content:
        raise NotImplementedError

    def write(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def path_of(self, key: Any) -> str:
        return self.path if key is WHOLE else f"{self.path}.{key}".lstrip(".")


class Attributes(Holder):
    """An object's `__dict__`."""

    __slots__ = ()

    def read(self) -> Content:
        return dict(self.target)

    def write(self, key: Any, value: Any) -> None:
        if value is ABSENT:
            self.target.pop(key, None)
        else:
            self.target[key] = value


class Globals(Attributes):
    """Those of a module's variables that a function names."""

    __slots__ = ("_names",)

    def __init__(self, target: Content, names: Collection[str]) -> None:
        super().__init__(target, "")
        self._names = names

    def read(self) -> Content:
        return {name: self.target[name] for name in self._names if name in self.target}


class Entries(Holder):
    """A dict. The base class's methods are used, since a subclass may forbid changes."""

    __slots__ = ()

    @property
    def _base(self) -> Any:
        return collections.OrderedDict if isinstance(self.target, collections.OrderedDict) else dict

    def read(self) -> Content:
        return dict(self._base.items(self.target))

    def write(self, key: Any, value: Any) -> None:
        if key is WHOLE:
            content = self.read()
            ordered = {each: content.pop(each) for each in value if each in content}
            self._base.clear(self.target)
            for each, item in (ordered | content).items():
                self._base.__setitem__(self.target, each, item)
        elif value is not ABSENT:
            self._base.__setitem__(self.target, key, value)
        elif dict.__contains__(self.target, key):
            self._base.__delitem__(self.target, key)

    def path_of(self, key: Any) -> str:
        if key is WHOLE:
            return self.path
        return f"{self.path}[{key!r:.30}]" if type(key) in ATOMS else f"{self.path}[...]"


class Slots(Holder):
    """An object's `__slots__`, by their descriptors."""

    __slots__ = ()

    @staticmethod
    def of(kind: type) -> list[Any]:
        spaces = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
        members = (member for space in spaces for member in space.values())
        return [member for member in members if type(member) is types.MemberDescriptorType]

    def read(self) -> Content:
        content = {}
        for slot in self.of(type(self.target)):
            with contextlib.suppress(AttributeError):  # it has no value
                content[slot] = slot.__get__(self.target)
        return content

    def write(self, key: Any, value: Any) -> None:
        if value is not ABSENT:
            key.__set__(self.target, value)
        elif key in self.read():
            key.__delete__(self.target)

    def path_of(self, key: Any) -> str:
        return super().path_of(key.__name__)


class Whole(Holder):
    """An object whose content has no keys: a sequence, a closure's variable, or an open file."""

    __slots__ = ()

    def read(self) -> Content:
        try:
            return {WHOLE: self._content(self.target)}
        except (OSError, ValueError):  # a variable that isn't assigned yet, or a closed file
            return {}

    @staticmethod
    def _content(target: Any) -> Any:
        if isinstance(target, set):  # equal sets may iterate in different orders
            return Items(sorted(set.__iter__(target), key=hash))
        if isinstance(target, list | collections.deque):
            return Items(_base_of(target).__iter__(target))
        if isinstance(target, np.ndarray | bytearray | array.array):
            return bytes(np.asarray(target).tobytes())
        if isinstance(target, types.CellType):
            return target.cell_contents
        return target.tell()

    def write(self, key: Any, value: Any) -> None:
        target = self.target
        if isinstance(target, set):
            set.clear(target)
            set.update(target, value)
        elif isinstance(target, list | collections.deque):
            _base_of(target).clear(target)
            _base_of(target).extend(target, value)
        elif isinstance(target, np.ndarray):
            np.asarray(target)[...] = np.frombuffer(value, target.dtype).reshape(target.shape)
        elif isinstance(target, array.array):
            target[:] = array.array(target.typecode, value)
        elif isinstance(target, bytearray):
            target[:] = value
        elif isinstance(target, types.CellType) and value is ABSENT:
            del target.cell_contents
        elif isinstance(target, types.CellType):
            target.cell_contents = value
        elif value is not ABSENT and not target.closed:
            target.seek(value)


def _base_of(sequence: Any) -> Any:
    return list if isinstance(sequence, list) else collections.deque


class View(Holder):
    """A tensor's storage, shape and strides. Its values are a matter for `regions.py`."""

    __slots__ = ()

    def read(self) -> Content:
        tensor = self.target
        parts = sparse_parts(tensor) or [tensor]
        key = [(part.data_ptr(), part.shape, part.stride(), part.dtype) for part in parts]
        return {WHOLE: Layout(key, tensor.data)}

    def write(self, key: Any, value: Any) -> None:
        self.target.data = value.view


class Gradient(Holder):
    """Which tensor a leaf's `.grad` is."""

    __slots__ = ()

    def read(self) -> Content:
        return {"grad": self.target.grad}

    def write(self, key: Any, value: Any) -> None:
        self.target.grad = value
