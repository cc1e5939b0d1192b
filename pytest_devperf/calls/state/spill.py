"""Keeping the bytes of all that a call can reach, without as much memory again.

Which of them the call will write is known only afterwards, and by then they are gone.
"""

import functools
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

import torch
from torch import Tensor

from ... import virtual_gpu
from ...devices import host
from ...errors import CaseError
from ...units import MIB, format_size
from .regions import same_bits

_CHUNK = 4 * MIB  # so much is moved at a time, and as much of the CPU's memory is simply copied


class Spill:
    """An accelerator's bytes wait in the host's memory, and the host's in a temporary file."""

    def __init__(self) -> None:
        self._room = _CHUNK

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - it is closed with this object
        weakref.finalize(self, file.close)
        return file

    def save(self, memory: Tensor) -> "Saved":
        size = len(memory)
        if virtual_gpu.is_blank(memory):
            return Saved(self, 0, memory.new_empty(0, device="cpu"))
        if size <= self._room:
            self._room -= size
            return Saved(self, size, memory.to("cpu", copy=True))
        if not memory.is_cpu and (size < _CHUNK or size < host.free_memory() // 2):
            return Saved(self, size, memory.cpu())
        try:
            offset = self._file.seek(0, 2)
            for chunk in memory.split(_CHUNK):
                # A copy, since a storage that numpy has seen can never be resized again.
                self._file.write(chunk.to("cpu", copy=True).numpy().data)
            self._file.flush()
        except OSError as error:
            raise CaseError(
                f"{format_size(size)} of what it can reach can't be set aside in "
                f"{tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with more room"
            ) from None
        return Saved(self, size, offset)

    def read(self, offset: int, size: int) -> Tensor:
        chunk = torch.empty(size, dtype=torch.uint8, device="cpu")
        self._file.seek(offset)
        self._file.readinto(chunk.numpy().data)  # type: ignore[attr-defined]
        return chunk


class Saved:
    """The bytes that some memory once had."""

    def __init__(self, spill: Spill, size: int, place: Tensor | int) -> None:
        """`place` is a copy, or an offset in the file."""
        self._spill = spill
        self._size = size
        self._place = place
        self.is_small = size <= _CHUNK and isinstance(place, Tensor)

    def differs_from(self, memory: Tensor) -> bool:
        pairs = zip(self._chunks(), self._chunks_of(memory), strict=True)
        return not all(same_bits(saved, now.cpu()) for saved, now in pairs)

    def copy_to(self, memory: Tensor) -> Tensor:
        for saved, target in zip(self._chunks(), self._chunks_of(memory), strict=True):
            target.copy_(saved)
        return memory

    def _chunks_of(self, memory: Tensor) -> tuple[Tensor, ...]:
        return memory.split(_CHUNK) if self._size else ()

    def _chunks(self) -> Iterator[Tensor]:
        for start in range(0, self._size, _CHUNK):
            size = min(_CHUNK, self._size - start)
            if isinstance(self._place, Tensor):
                yield self._place[start : start + size]
            else:
                yield self._spill.read(self._place + start, size)
