"""Adding up what a launch's programs load, store and compute."""

import collections
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...records.trace import TritonWork
from .buffers import KernelBuffer
from .integers import Pointer
from .ir import Statement

_SECTOR = 32  # bytes; the cache serves no less
_FLOPS_PER_BYTE = 100  # what takes a multiprocessor about equally long


class OutsideAccess(Exception):
    def __init__(self, line: str, buffer: KernelBuffer, is_a_store: bool, offset: int) -> None:
        verb = "writes" if is_a_store else "reads"
        distance = f"{-offset:,} bytes before the start"
        if offset >= 0:
            distance = f"{offset - buffer.size + 1:,} bytes past the end"
        may_have_wrapped = offset < 0 and max(buffer.size, -offset) >= 1 << 31
        hint = ", as if an offset had overflowed int32" if may_have_wrapped else ""
        super().__init__(f"{verb} outside a tensor: {distance} of {buffer.name}{hint}")
        self.line = line


@dataclass
class _Use:
    """Of one buffer, for reading or for writing."""

    bytes: float = 0
    low: float = math.inf
    high: float = -math.inf

    def distinct(self, buffer: KernelBuffer) -> float:
        """What the programs touch, unless that is more than lies between its ends."""
        span = min(self.high, buffer.size) - max(self.low, 0)
        return min(self.bytes, max(min(span, _own_bytes(buffer, span)), 0))


def _own_bytes(buffer: KernelBuffer, span: float) -> float:
    """A view may have gaps. But a kernel may also take it only for its address."""
    assert buffer.tensor is not None
    sides = list(zip(buffer.tensor.shape, buffer.tensor.stride(), strict=True))
    item = buffer.tensor.element_size()
    extent = (1 + sum((side - 1) * step for side, step in sides)) * item
    return math.prod(side for side, step in sides if step) * item if span <= extent else span


class Tally:
    """`weight` is the number of programs and rounds that the present one stands for."""

    def __init__(self) -> None:
        self.weight = 1.0
        self.is_exact = True  # the addresses are those that a GPU would compute
        self.sums: dict[str, float] = collections.defaultdict(float)
        self.flops: dict[str, float] = collections.defaultdict(float)
        self.tile = 0, 0
        self.uses: dict[tuple[KernelBuffer, bool], _Use] = collections.defaultdict(_Use)
        self._lines: dict[str, float] = collections.defaultdict(float)

    def add(self, name: str, amount: float) -> None:
        self.sums[name] += amount * self.weight

    @property
    def effort(self) -> float:
        """So far, in one number by which programs compare."""
        arithmetic = sum(self.flops.values()) + 16 * self.sums["arithmetic"]
        return self.sums["sectors"] + arithmetic / _FLOPS_PER_BYTE

    def access(self, statement: Statement, pointer: Pointer, mask: Any, is_a_store: bool) -> None:
        kind = next(each for each in statement.types if each.is_pointer)
        item = kind.item_bytes
        count = kind.size if mask is None else np.count_nonzero(mask) * kind.size // mask.size
        offsets = pointer.offsets
        if offsets is None or not count:
            self.block(statement, pointer.buffer, count * item, None, is_a_store)
            return
        touched = offsets
        if count < kind.size:
            touched, mask = np.broadcast_arrays(offsets, mask)
            touched = touched[mask]
        low = int(touched.min())
        high = int(touched.max()) + item
        buffer = pointer.buffer
        if self.is_exact and buffer.tensor is not None and not 0 <= low < high <= buffer.size:
            raise OutsideAccess(statement.line, buffer, is_a_store, low if low < 0 else high - 1)
        size = min(min(count, touched.size) * item, high - low)
        served = min(size * _waste(offsets, item), high - low)
        self.block(statement, buffer, size, (low, high), is_a_store)
        self.add("sectors", served - size)

    def block(
        self,
        statement: Statement,
        buffer: KernelBuffer,
        size: int,
        ends: tuple[int, int] | None,
        is_a_store: bool,
    ) -> None:
        """Without `ends` it may lie anywhere in its tensor."""
        use = self.uses[buffer, is_a_store]
        if not size:
            return
        low, high = ends or (buffer.start, buffer.size)
        use.bytes += size * self.weight
        use.low = min(use.low, low if self.is_exact else min(low, buffer.start))
        use.high = max(use.high, high if self.is_exact else max(high, _end_of(buffer)))
        self._lines[statement.line] += size * self.weight
        self.add("stored" if is_a_store else "loaded", size)
        self.add("sectors", size)
        if "atomic" in statement.name or "reduce" in statement.name:
            self.add("atomic", size)

    def _distinct_bytes(self) -> float:
        """What it reaches through tables of addresses is at most all that they lead to."""
        used = [(buffer, use) for (buffer, _), use in self.uses.items() if use.bytes]
        direct = sum(use.distinct(buffer) for buffer, use in used if buffer.tensor is not None)
        indirect = sum(use.bytes for buffer, use in used if buffer.tensor is None)
        if not indirect:
            return direct
        addressed = sum(buffer.addressed_bytes for buffer in {buffer for buffer, _ in used})
        return direct + min(indirect, addressed or math.inf)

    def work(self, programs: int, longest: float) -> TritonWork:
        sums = self.sums
        return TritonWork(
            programs=programs,
            balance=min(max(self.effort / longest, 1), programs) if longest else programs,
            loaded_bytes=round(sums["loaded"]),
            stored_bytes=round(sums["stored"]),
            distinct_bytes=round(self._distinct_bytes()),
            sector_bytes=round(sums["sectors"]),
            atomic_bytes=round(sums["atomic"]),
            flops=tuple((dtype, round(flops)) for dtype, flops in sorted(self.flops.items())),
            tile=self.tile,
            arithmetic=round(sums["arithmetic"]),
            float64_arithmetic=round(sums["float64"]),
            steps=round(sums["steps"]),
            bytes_by_line=tuple((line, round(size)) for line, size in self._lines.items()),
        )


def _end_of(buffer: KernelBuffer) -> int:
    return min(buffer.start + buffer.tensor.nbytes, buffer.size) if buffer.tensor is not None else 0


def _waste(offsets: Any, item: int) -> float:
    """How many times its bytes the cache serves, where neighbours lie far apart."""
    first = (0,) * offsets.ndim
    steps = []
    for axis, side in enumerate(offsets.shape):
        if side > 1:
            steps.append(abs(int(offsets[(*first[:axis], 1, *first[axis + 1 :])] - offsets[first])))
    return min(max(min(steps, default=item), item), _SECTOR) / item
