"""The memory for a rotation's copies, and the probe of its speed.

Where a copy lies can change a kernel's speed by a fifth, and the allocator's choice differs by
process. So the copies lie in one block, at the same offsets in every process.
"""

import contextlib
import mmap
import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..devices.host_probes import anonymous_pages
from ..stats.probe_model import COPIES_PROBE, COPIES_PROBE_BYTES

_PAGE = 4096
_STAGGER = 39 * 64  # cache lines: a page over the golden ratio, which spreads offsets evenly


class Arena:
    """`rooms` has, for each copy, memory like each of the originals, which are tensors of bytes."""

    def __init__(self, originals: Sequence[Tensor], copies: int) -> None:
        size = copies * sum(_span(original) for original in originals if _is_placed(original))
        self._pages = anonymous_pages(max(size, _PAGE))
        with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
            self._pages.madvise(mmap.MADV_HUGEPAGE)  # they are three times as quick to set up
        self._used = 0
        self._draw = random.Random(0).randrange
        self.rooms = [[self._room(each, number) for each in originals] for number in range(copies)]

    def _room(self, original: Tensor, number: int) -> Tensor:
        if not _is_placed(original):
            return torch.empty_like(original, pin_memory=_is_pinned(original))
        start = self._used + number * _STAGGER % _PAGE
        self._used += _span(original)
        return torch.frombuffer(self._pages, dtype=torch.uint8, count=len(original), offset=start)

    def probe(self, now: Callable[[], float]) -> dict[str, float]:
        """The time to read a few pieces. On a virtual machine some pages are a third slower."""
        if self._used < 4 * COPIES_PROBE_BYTES:  # reading them would warm too much of it
            return {}
        words = np.frombuffer(self._pages, np.int32)
        length = COPIES_PROBE_BYTES // words.itemsize // 8
        starts = [self._draw(len(words) - length) for _ in range(8)]
        began = now()
        for start in starts:
            words[start : start + length].max()
        return {COPIES_PROBE: now() - began}


def _is_placed(original: Tensor) -> bool:
    """Small copies are many, so their offsets vary anyway."""
    return original.is_cpu and len(original) >= 4 * _PAGE and not _is_pinned(original)


def _is_pinned(original: Tensor) -> bool:
    return original.is_cpu and torch.accelerator.is_available() and original.is_pinned()


def _span(original: Tensor) -> int:
    return (len(original) // _PAGE + 2) * _PAGE
