"""The memory that a call holds as it goes, and what made each part of it."""

import collections
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..calls.frames import Line
from ..checks.places import STORED_SPOTS
from ..records.dtypes import respelt
from ..records.memory import Holding, MemoryUse
from .tally import Where, module_name


@dataclass(eq=False, slots=True)
class Block:
    """One allocation."""

    size: int
    where: Where | None = None  # None if it was there before the call
    operator: str = ""
    dtype: torch.dtype | None = None
    shape: tuple[int, ...] = ()
    kind: str = ""


class LiveMemory:
    """The most that the tensors which a call makes hold at one time.

    An allocator's own figure includes its kernels' scratch space, which differs by machine.
    """

    def __init__(self) -> None:
        self.peak = 0
        self.allocated = 0
        self._live = 0
        self._log: list[tuple[Block, int]] = []  # each change in a block's size
        self._peak_at = 0  # the log's length then
        self._storages: dict[int, tuple[Any, Block]] = {}  # with a weak reference, by id

    def start(self) -> None:
        """The call begins."""

    def stop(self) -> None:
        """The call has ended."""

    def before_operator(self, where: Where, tensors: list[Tensor]) -> None:
        """It is about to get these."""

    def after_backward(self) -> None:
        """A backward pass has ended."""

    def note(self, where: Where, operator: str, results: list[Tensor], is_new: bool) -> None:
        """Results that aren't new may have been resized."""
        for result in results:
            if result.layout != torch.strided:
                continue
            storage = result.untyped_storage()
            key = id(storage)
            if is_new and key not in self._storages:
                reference = weakref.ref(storage, lambda _, key=key: self._release(key))  # type: ignore[misc]
                block = Block(0, where, operator, result.dtype, tuple(result.shape))
                self._storages[key] = reference, block
            if key in self._storages:
                _, block = self._storages[key]
                self._change(block, storage.nbytes() - block.size)
                block.size = storage.nbytes()

    def _release(self, key: int) -> None:
        _, block = self._storages.pop(key)
        self._change(block, -block.size)

    def _change(self, block: Block, size: int) -> None:
        if size:
            self._log.append((block, size))
            self._live += size
            self.allocated += max(size, 0)
        if self._live > self.peak:
            self.peak = self._live
            self._peak_at = len(self._log)

    def _at_the_peak(self, before: Iterable[Block] = ()) -> dict[Block, int]:
        sizes = collections.defaultdict(int, {block: block.size for block in before})
        for block, size in self._log[: self._peak_at]:
            sizes[block] += size
        return {block: size for block, size in sizes.items() if size > 0}

    def timeline_mib(self) -> tuple[float, ...] | None:
        return None

    def use(self, paths: Mapping[int, str]) -> tuple[MemoryUse, list[Line]]:
        """With the line of each holding. `paths` are the modules' names, by id."""
        groups: dict[tuple[str, Line, str, str], list[Block]] = collections.defaultdict(list)
        for block in self._at_the_peak():
            if block.where:
                module = module_name(block.where.module, paths)
                dtype = respelt(block.dtype) if block.dtype else ""
                groups[module, block.where.line, block.operator, dtype].append(block)
        sizes = {key: sum(block.size for block in blocks) for key, blocks in groups.items()}
        holdings = []
        lines = []
        for key in sorted(sizes, key=lambda key: -sizes[key])[:STORED_SPOTS]:
            module, line, operator, dtype = key
            largest = max(groups[key], key=lambda block: block.size)
            shape = str(list(largest.shape)) if dtype else ""
            count = len(groups[key])
            holdings.append(Holding(module, str(line), operator, dtype, shape, count, sizes[key]))
            lines.append(line)
        last = self._log[self._peak_at - 1][0].where if self._peak_at else None
        return MemoryUse(tuple(holdings), str(last.line) if last else ""), lines
