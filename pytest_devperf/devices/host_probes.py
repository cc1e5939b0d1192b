"""Fixed pieces of work that each depend on one part of the host.

They use numpy and plain Python. A probe that ran through torch would slow down with it, and so
hide a slower torch.
"""

import itertools
import mmap
import statistics
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from ..clock import now
from ..units import KIB

_SMALL = np.ones(4)
_MATRIX = np.linspace(0, 1, 56 * 56, dtype=np.float32).reshape(56, 56)  # too small to be threaded
_PRODUCT = np.empty_like(_MATRIX)
_VECTOR = np.linspace(0, 1, 2048)
_SUMS = np.empty_like(_VECTOR)
_SCATTERINGS = 512  # so many that none is still cached when it comes again
_CHUNK = 512 * KIB // 4  # floats of memory streamed at once


def dispatch() -> None:
    """Interpreting and calling, which a busy sibling thread slows the most."""
    for _ in range(20):
        (_SMALL[1:] + _SMALL[:-1]).reshape(1, 3).transpose()


def matmul() -> None:
    for _ in range(5):
        np.dot(_MATRIX, _MATRIX, out=_PRODUCT)


def clock() -> None:
    """A chain of dependent additions, which follows the clock speed and little else."""
    for _ in range(5):
        np.add.accumulate(_VECTOR, out=_SUMS)


def paging() -> None:
    with anonymous_pages(16 * mmap.PAGESIZE) as pages:
        pages[:: mmap.PAGESIZE] = bytes(16)


def seconds_of(probe: Callable[[], object]) -> float:
    """The median of three runs, since the first finds the caches as the case left them."""
    times = []
    for _ in range(3):
        start = now()
        probe()
        times.append(now() - start)
    return statistics.median(times)


class HostMemory:
    """A buffer larger than the cache, to stream through."""

    def __init__(self, size: int) -> None:
        # Not numpy's own memory, which asks for huge pages: tensors don't get those.
        self._floats = np.frombuffer(anonymous_pages(size), dtype=np.float32)
        self._floats.fill(1)
        self._output = np.empty(_CHUNK, dtype=np.float32)
        self._position = 0
        places = np.random.default_rng(0).integers(len(self._floats), size=(_SCATTERINGS, 400))
        self._scatterings = itertools.cycle(list(places))

    def gather(self) -> None:
        """Scattered reads, which wait for the page tables and for memory's latency."""
        self._floats.take(next(self._scatterings))

    def stream(self) -> None:
        np.add(self._next_chunk(), self._next_chunk(), out=self._output)

    def write(self) -> None:
        np.negative(self._next_chunk(), out=self._next_chunk())

    def reread(self) -> None:
        self._floats[: 2 * _CHUNK].max()

    def read_all(self) -> None:
        self._floats.max()

    def _next_chunk(self) -> npt.NDArray[np.float32]:
        self._position += _CHUNK
        if self._position + _CHUNK > len(self._floats):
            self._position = 0
        return self._floats[self._position : self._position + _CHUNK]


def anonymous_pages(size: int) -> mmap.mmap:
    if hasattr(mmap, "MAP_PRIVATE"):
        return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    return mmap.mmap(-1, size)
