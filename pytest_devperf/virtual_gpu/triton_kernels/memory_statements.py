"""The statements of Triton's IR that load and store."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..values import Quality
from .buffers import KernelBuffer
from .integers import Pointer, dtype_of
from .ir import Statement
from .tally import Tally


class Descriptor(NamedTuple):
    base: Pointer
    shape: list[Any]
    strides: list[Any]


class KernelMemory:
    """Unless it `writes`, a store is only counted."""

    def __init__(self, tally: Tally, buffers: list[KernelBuffer], writes: bool) -> None:
        self._tally = tally
        self._buffers = buffers
        self._writes = writes
        self._elsewhere = KernelBuffer("memory")
        self.quality = Quality.REAL  # of all that it has loaded and used
        self.computed: set[KernelBuffer] = set()  # to which it has stored integers that it knows
        self.spoilt: set[KernelBuffer] = set()  # to which it has stored anything else

    def load(self, statement: Statement, pointer: Any, *rest: Any) -> Any:
        pointer = pointer or Pointer(self._elsewhere, None)
        mask = self._mask(rest[:1])
        self._tally.access(statement, pointer, mask, is_a_store=False)
        loaded = self._read(statement, pointer)
        if loaded is None or mask is None:
            return loaded
        other = rest[1] if len(rest) > 1 else loaded.dtype.type(0)
        return None if other is None else np.where(mask, loaded, other)

    def _mask(self, given: tuple[Any, ...]) -> Any:
        """An unknown one counts as holding everywhere, which is the most."""
        if given and given[0] is None:
            self._tally.is_exact = False
        return given[0] if given else None

    def _read(self, statement: Statement, pointer: Pointer) -> Any:
        buffer = pointer.buffer
        kind = statement.types[0]._replace(is_pointer=False)
        is_known = buffer.quality != Quality.GUESSED and buffer not in self.spoilt
        is_current = self._writes or buffer not in self.computed
        if (
            kind.is_float
            or pointer.offsets is None
            or not (is_known and is_current and buffer.size)
        ):
            return None
        if buffer.quality != Quality.REAL:
            self.quality = buffer.quality
            self._tally.is_exact = False
        items = buffer.items(dtype_of(kind))
        places = pointer.offsets // kind.item_bytes
        if items.nbytes < buffer.size:  # it repeats its sample
            places = places % len(items)
        return items.take(places, mode="clip")  # what lies outside is masked

    def store(self, statement: Statement, pointer: Any, value: Any, *rest: Any) -> None:
        pointer = pointer or Pointer(self._elsewhere, None)
        mask = self._mask(rest)
        self._tally.access(statement, pointer, mask, is_a_store=True)
        buffer = pointer.buffer
        is_known = all(each is not None for each in (value, pointer.offsets, *rest))
        is_a_sum = statement.name == "tt.atomic_rmw" and statement.keyword == "add"
        is_plain = statement.name == "tt.store" or (is_a_sum and buffer.quality != Quality.GUESSED)
        if not (is_known and is_plain and buffer.holds_integers) or isinstance(value, Pointer):
            self.spoilt.add(buffer)
            return
        self.computed.add(buffer)
        if self._writes:
            self._write(pointer, value, True if mask is None else mask, is_a_sum)

    def _write(self, pointer: Pointer, value: Any, mask: Any, is_a_sum: bool) -> None:
        items = pointer.buffer.items(value.dtype)
        places, value, mask = np.broadcast_arrays(pointer.offsets // value.itemsize, value, mask)
        chosen = mask & (places >= 0) & (places < len(items))
        if is_a_sum:
            np.add.at(items, places[chosen], value[chosen])
        else:
            items[places[chosen]] = value[chosen]

    def atomic(self, statement: Statement, pointer: Any, *rest: Any) -> None:
        """What it returns depends on the order of the programs."""
        is_an_exchange = statement.name == "tt.atomic_cas"
        self.store(statement, pointer, *([None] if is_an_exchange else rest))

    def make_descriptor(self, statement: Statement, base: Any, *sizes: Any) -> Descriptor:
        rank = len(sizes) // 2
        return Descriptor(base or Pointer(self._elsewhere, None), [*sizes[:rank]], [*sizes[rank:]])

    def by_descriptor(self, statement: Statement, descriptor: Any, *rest: Any) -> None:
        """The hardware clips a block to the descriptor's shape."""
        is_a_store = not any(word in statement.name for word in ("load", "gather", "to_local"))
        descriptor = descriptor or Descriptor(Pointer(self._elsewhere, None), [], [])
        buffer = descriptor.base.buffer
        if is_a_store:
            self.spoilt.add(buffer)
        block = statement.types[0]
        corner = rest[: len(descriptor.shape)]
        sizes = *corner, *descriptor.shape, *descriptor.strides, descriptor.base.offsets
        if not corner or any(each is None or np.ndim(each) for each in sizes):
            size = max(each.size for each in statement.types) * block.item_bytes
            self._tally.block(statement, buffer, size, None, is_a_store)
            return
        sides = zip(corner, block.shape, descriptor.shape, strict=False)
        spans = [range(max(int(at), 0), min(int(at) + side, int(end))) for at, side, end in sides]
        steps = list(zip(spans, map(int, descriptor.strides), strict=False))
        low = sum(span.start * step for span, step in steps)
        high = sum((span.stop - 1) * step for span, step in steps) + 1
        base = int(descriptor.base.offsets)
        ends = base + low * block.item_bytes, base + high * block.item_bytes
        size = math.prod(map(len, spans)) * block.item_bytes
        self._tally.block(statement, buffer, size, ends, is_a_store)

    def to_address(self, statement: Statement, pointer: Any) -> Any:
        is_known = pointer and pointer.offsets is not None
        return pointer.offsets + pointer.buffer.address if is_known else None

    def to_pointer(self, statement: Statement, address: Any) -> Pointer:
        for buffer in self._buffers if address is not None else ():
            if 0 <= np.min(address) - buffer.address < buffer.size:
                return Pointer(buffer, address - buffer.address)
        return Pointer(self._elsewhere, address)
