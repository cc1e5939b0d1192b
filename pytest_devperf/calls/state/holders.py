"""Reading and writing any mutable object as a mapping from keys to values."""

import array
import collections
import contextlib
import ctypes
import io
import operator
import types
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

Content = dict[Any, Any]

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
COLLECTIONS = list, collections.deque, set
ABSENT: Any = object()  # the value of a key that isn't there
WHOLE: Any = object()  # the key of a list's items, of a dict's order, and the like


class Items(tuple[Any, ...]):
    """The members of a list, a deque or a set, or a dict's keys."""


class ViewLayout(NamedTuple):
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
    if type(old) is ViewLayout:
        return bool(old.key == new.key)
    return type(old) in ATOMS and bool(old == new)


class Holder:
    """One mutable object, with the path by which the call reaches it."""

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

    def read(self) -> Content:
        return dict(self.target)

    def write(self, key: Any, value: Any) -> None:
        if value is ABSENT:
            self.target.pop(key, None)
        else:
            self.target[key] = value


class Globals(Attributes):
    """Those of a module's variables that a function names."""

    def __init__(self, target: Content, names: Collection[str]) -> None:
        super().__init__(target, "")
        self.names = names

    def read(self) -> Content:
        return {name: self.target[name] for name in self.names if name in self.target}


class ClassAttributes(Holder):
    """Those that a class has itself, other than Python's own."""

    def read(self) -> Content:
        return {name: value for name, value in vars(self.target).items() if name[:2] != "__"}

    def write(self, key: Any, value: Any) -> None:
        if value is not ABSENT:
            type.__setattr__(self.target, key, value)
        elif key in vars(self.target):
            type.__delattr__(self.target, key)


class Table(Holder):
    """An object to which each call may add another key."""

    def count(self) -> int:
        return len(self.read())


class Entries(Table):
    """A dict. The base class's methods are used, since a subclass may forbid changes."""

    @property
    def _base(self) -> Any:
        return collections.OrderedDict if isinstance(self.target, collections.OrderedDict) else dict

    def read(self) -> Content:
        return dict(self._base.items(self.target))

    def count(self) -> int:
        return len(self.target)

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
    """An object whose content has no keys."""

    def get(self) -> Any:
        raise NotImplementedError

    def read(self) -> Content:
        try:
            return {WHOLE: self.get()}
        except (LookupError, ValueError):  # it isn't assigned yet, or it is closed
            return {}


class Members(Whole):
    """A list, a deque or a set."""

    @property
    def _base(self) -> Any:
        return next(base for base in COLLECTIONS if isinstance(self.target, base))

    def get(self) -> Items:
        members = self._base.__iter__(self.target)
        # Equal sets may iterate in different orders.
        return Items(sorted(members, key=hash) if self._base is set else members)

    def write(self, key: Any, value: Any) -> None:
        self._base.clear(self.target)
        add = set.update if self._base is set else self._base.extend
        add(self.target, value)


class Elements(Whole):
    """A numpy array of which torch has no view, such as one of objects or of texts."""

    def get(self) -> Any:
        values = self.target
        return Items(values.flat) if values.dtype == object else values.tobytes()

    def write(self, key: Any, value: Any) -> None:
        dtype = self.target.dtype
        convert: Any = np.fromiter if dtype == np.dtype(object) else np.frombuffer
        self.target[...] = convert(value, dtype).reshape(self.target.shape)


class Buffer(Whole):
    """Plain bytes. No view of them is kept, since that would forbid resizing and closing."""

    def get(self) -> bytes:
        return bytes(memoryview(self.target))

    def write(self, key: Any, value: Any) -> None:
        if isinstance(self.target, array.array):
            self.target[:] = array.array(self.target.typecode, value)
        elif isinstance(self.target, ctypes.Array):
            memoryview(self.target).cast("B")[:] = value
        else:
            self.target[:] = value


class ClosureVariable(Whole):
    def get(self) -> Any:
        return self.target.cell_contents

    def write(self, key: Any, value: Any) -> None:
        if value is ABSENT:
            del self.target.cell_contents
        else:
            self.target.cell_contents = value


class ContextVariable(Whole):
    def get(self) -> Any:
        return self.target.get()

    def write(self, key: Any, value: Any) -> None:
        if value is not ABSENT:  # Python has no way to unset one
            self.target.set(value)


class File(Holder):
    """An open file's position, and the content of one that lies in memory."""

    def read(self) -> Content:
        content = {}
        with contextlib.suppress(OSError, ValueError):  # it has been closed
            if isinstance(self.target, io.BytesIO | io.StringIO):
                content["content"] = self.target.getvalue()
            content["position"] = self.target.tell()
        return content

    def write(self, key: Any, value: Any) -> None:
        file = self.target
        if value is ABSENT or file.closed:
            return
        if key == "position":
            file.seek(value)
        else:
            position = file.tell()
            file.seek(0)
            file.truncate(file.write(value))
            file.seek(position)
