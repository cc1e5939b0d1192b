"""Reading and writing the contents of any mutable object, as a mapping from keys to values."""

import collections
import contextlib
import io
import operator
import types
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
ABSENT: Any = type("Absent", (), {})()  # the value of a key that isn't there
WHOLE: Any = type("Whole", (), {})()  # the key of a content that has no parts of its own


class Items(tuple[Any, ...]):
    """The content of a list, a deque or a set."""


class Layout(NamedTuple):
    """Which memory a tensor stands for. `x.data = y` and `x.t_()` change it."""

    key: tuple[Any, ...]
    view: Tensor


def same(old: Any, new: Any) -> bool:
    """Plain values are compared by equality, and all others by identity."""
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is Items:
        return len(old) == len(new) and (
            all(map(operator.is_, old, new)) or all(map(same, old, new))
        )
    if type(old) is Layout:
        return bool(old.key == new.key)
    return type(old) in ATOMS and bool(old == new)


class Holder:
    """One mutable object, with the way by which the call reaches it."""

    __slots__ = ("is_global", "label", "parent", "saved", "target", "via")

    def __init__(self, target: Any, parent: "Holder | None", via: Any, label: str) -> None:
        self.target, self.parent, self.via, self.label = target, parent, via, label
        self.is_global = False  # a global without tensors, such as a log or a counter
        self.saved = self.read()

    def read(self) -> dict[Any, Any]:
        raise NotImplementedError

    def write(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def name_of(self, key: Any) -> str:
        return "" if key is WHOLE else f".{key}"

    def path(self, key: Any = WHOLE) -> str:
        """Such as `cache.layers[0].keys`."""
        start = self.parent.path(self.via) if self.parent else ""
        return (start + self.label + self.name_of(key)).lstrip(".")

    def restore(self, values: dict[Any, Any]) -> None:
        for key, value in values.items():
            self.write(key, value)


class Entries(Holder):
    """A dict. The base class's methods are used, since a subclass may forbid changes."""

    __slots__ = ()

    @property
    def _base(self) -> Any:
        return collections.OrderedDict if isinstance(self.target, collections.OrderedDict) else dict

    def read(self) -> dict[Any, Any]:
        return (
            self.target.copy() if type(self.target) is dict else dict(self._base.items(self.target))
        )

    def write(self, key: Any, value: Any) -> None:
        if key is WHOLE:
            self.reorder(value)
        elif value is not ABSENT:
            self._base.__setitem__(self.target, key, value)
        elif dict.__contains__(self.target, key):
            self._base.__delitem__(self.target, key)

    def name_of(self, key: Any) -> str:
        return "" if key is WHOLE else f"[{key!r:.30}]" if type(key) in ATOMS else "[...]"

    def keys(self) -> Items:
        return Items(self._base.keys(self.target))

    def reorder(self, keys: Items) -> None:
        if not same(self.keys(), keys):
            content = self.read()
            self._base.clear(self.target)
            self.restore({key: content.pop(key) for key in keys if key in content} | content)


class Attributes(Entries):
    """An object's `__dict__`."""

    __slots__ = ()
    name_of = Holder.name_of


class Globals(Attributes):
    """Those of a module's variables that a function names."""

    __slots__ = ("_names",)

    def __init__(self, target: dict[str, Any], names: Collection[str]) -> None:
        self._names = names
        super().__init__(target, None, None, "")

    def read(self) -> dict[Any, Any]:
        return {name: self.target[name] for name in self._names if name in self.target}

    def reorder(self, keys: Items) -> None:
        """Their order has no meaning."""


class Slots(Holder):
    """An object's `__slots__`, by their descriptors."""

    __slots__ = ()

    @staticmethod
    def of(kind: type) -> list[Any]:
        own = (vars(base).values() for base in kind.__mro__ if "__slots__" in vars(base))
        return [
            slot for values in own for slot in values if type(slot) is types.MemberDescriptorType
        ]

    def read(self) -> dict[Any, Any]:
        content = {}
        for slot in self.of(type(self.target)):
            with contextlib.suppress(AttributeError):
                content[slot] = slot.__get__(self.target)
        return content

    def write(self, key: Any, value: Any) -> None:
        with contextlib.suppress(AttributeError):
            key.__delete__(self.target) if value is ABSENT else key.__set__(self.target, value)

    def name_of(self, key: Any) -> str:
        return "" if key is WHOLE else f".{key.__name__}"


class Variable(Holder):
    """One variable of a closure."""

    __slots__ = ()

    def read(self) -> dict[Any, Any]:
        try:
            return {WHOLE: self.target.cell_contents}
        except ValueError:  # not assigned yet
            return {}

    def write(self, key: Any, value: Any) -> None:
        if value is ABSENT:
            del self.target.cell_contents
        else:
            self.target.cell_contents = value


class Members(Holder):
    """A list, a deque or a set."""

    __slots__ = ()

    def read(self) -> dict[Any, Any]:
        if isinstance(self.target, set):  # equal sets may iterate in different orders
            return {WHOLE: Items(sorted(set.__iter__(self.target), key=hash))}
        base: Any = list if isinstance(self.target, list) else collections.deque
        return {WHOLE: Items(base.__iter__(self.target))}

    def write(self, key: Any, value: Any) -> None:
        base: Any = next(b for b in (list, set, collections.deque) if isinstance(self.target, b))
        base.clear(self.target)
        (set.update if base is set else base.extend)(self.target, value)


class Buffer(Holder):
    """A numpy array, a `bytearray` or an `array.array`."""

    __slots__ = ()

    def read(self) -> dict[Any, Any]:
        is_array = isinstance(self.target, np.ndarray)
        return {WHOLE: np.ndarray.tobytes(self.target) if is_array else bytes(self.target)}

    def write(self, key: Any, value: Any) -> None:
        target = self.target
        if isinstance(target, np.ndarray):
            np.asarray(target)[...] = np.frombuffer(value, target.dtype).reshape(target.shape)
        else:
            target[:] = (
                value if isinstance(target, bytearray) else type(target)(target.typecode, value)
            )


class Position(Holder):
    """Where a file is being read."""

    __slots__ = ()

    def read(self) -> dict[Any, Any]:
        try:
            return {WHOLE: self.target.tell()}
        except (OSError, ValueError):  # it is closed, or a text file in mid-iteration
            return {}

    def write(self, key: Any, value: Any) -> None:
        if value is not ABSENT and not self.target.closed:
            self.target.seek(value, io.SEEK_SET)


class View(Holder):
    """A plain tensor's storage, shape and strides. `regions.py` deals with its values."""

    __slots__ = ()

    def read(self) -> dict[Any, Any]:
        tensor = self.target
        key = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        return {WHOLE: Layout(key, tensor.data)}

    def write(self, key: Any, value: Any) -> None:
        self.target.data = value.view


class Cell(NamedTuple):
    """One value in a holder that a call has changed."""

    holder: Holder
    key: Any
    before: Any
    after: Any

    @property
    def place(self) -> tuple[int, Any]:
        """The same for this value in any walk of the objects."""
        return id(self.holder.target), self.key

    @property
    def is_consumed(self) -> bool:
        """Whether the call took something away."""
        if type(self.before) is type(self.after) is Items:
            return len(self.after) < len(self.before)
        return self.before is not ABSENT and (self.after is ABSENT or self.after is None)

    def read(self) -> Any:
        is_order = self.key is WHOLE and isinstance(self.holder, Entries)
        return Items(self.holder.read()) if is_order else self.holder.read().get(self.key, ABSENT)


def changed_cells(holder: Holder) -> list[Cell]:
    """A dict's order counts as a cell too, since it is the state of an LRU cache."""
    old, new = holder.saved, holder.read()
    same_keys = len(old) == len(new) and all(map(same, old, new))
    if same_keys and all(map(same, old.values(), new.values())):
        return []
    values = ((key, old.get(key, ABSENT), new.get(key, ABSENT)) for key in {**old, **new})
    cells = [Cell(holder, *value) for value in values if not same(*value[1:])]
    if not cells and not same_keys and type(holder) is Entries:
        return [Cell(holder, WHOLE, Items(old), Items(new))]
    return cells
