"""A call's memory on a virtual GPU, from its allocator's own books."""

import collections
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..calls.footprint import blocks_behind, storages_of
from ..calls.frames import Line
from ..calls.tensors import tensors_in
from ..compat import virtual_gpu
from ..compat.torch_internals import in_backward_pass
from ..records import memory
from ..records.memory import MemoryUse
from ..units import MIB, significant
from .live_memory import Block, LiveMemory
from .tally import Where, module_name

_TIMELINE_POINTS = 40  # enough for a chart, and one short line in a baseline


class VirtualMemory(LiveMemory):
    """It holds no tensor but the parameters, so that all else is freed when it would be."""

    def __init__(self, reached: list[Tensor], optimizers: list[Any], unreached_bytes: int) -> None:
        """`reached` are the tensors that the call can reach as it begins."""
        super().__init__()
        self._optimizers = optimizers
        self._parameters = [tensor for tensor in reached if isinstance(tensor, nn.Parameter)]
        sizes = blocks_behind(reached)
        self._blocks = {address: Block(size, kind=memory.OTHER) for address, size in sizes.items()}
        self._before = [*self._blocks.values(), Block(unreached_bytes, kind=memory.OTHER)]
        self._before_bytes = sum(block.size for block in self._before)
        self._label_owned()

    def start(self) -> None:
        virtual_gpu.set_logging(True)

    def stop(self) -> None:
        self._read_log(None, "", [])
        virtual_gpu.set_logging(False)
        self._label_owned()

    def before_operator(self, where: Where, tensors: list[Tensor]) -> None:
        self._read_log(where, "an allocation", [])
        # FSDP's whole parameters have memory only while they are in use.
        self._label([each for each in tensors if type(each) is nn.Parameter], memory.PARAMETERS)

    def after_backward(self) -> None:
        self._label_gradients()

    def note(self, where: Where, operator: str, results: list[Tensor], is_new: bool) -> None:
        self._read_log(where, operator, results)

    def _read_log(self, where: Where | None, operator: str, results: list[Tensor]) -> None:
        for address, size in virtual_gpu.logged():
            if size < 0:
                self._change(self._blocks.pop(address, self._before[-1]), size)
                continue
            is_activation = where and where.module and not in_backward_pass()
            kind = memory.ACTIVATIONS if is_activation else memory.TEMPORARIES
            block = Block(size, where, operator, kind=kind)
            for result in results:
                if result.layout == torch.strided and result.data_ptr() == address:
                    block.dtype = result.dtype
                    block.shape = tuple(result.shape)
            self._blocks[address] = block
            self._change(block, size)

    def _label_owned(self) -> None:
        states = [list(optimizer.state.values()) for optimizer in self._optimizers]
        self._label(tensors_in(states), memory.OPTIMIZER_STATE)
        self._label(self._parameters, memory.PARAMETERS)
        self._label_gradients()

    def _label_gradients(self) -> None:
        gradients = (each.grad for each in self._parameters if each.is_leaf)
        self._label([each for each in gradients if each is not None], memory.GRADIENTS)

    def _label(self, tensors: Iterable[Tensor], kind: str) -> None:
        for storage in storages_of(tensors):
            block = self._blocks.get(storage.data_ptr())
            if block:
                block.kind = kind

    def timeline_mib(self) -> tuple[float, ...]:
        """The highest level in each stretch of its allocations."""
        levels = list(itertools.accumulate((s for _, s in self._log), initial=self._before_bytes))
        stretches = np.array_split(levels, min(len(levels), _TIMELINE_POINTS))
        return tuple(significant(int(stretch.max()) / MIB, 3) for stretch in stretches)

    def use(self, paths: Mapping[int, str]) -> tuple[MemoryUse, list[Line]]:
        by_kind: collections.Counter[str] = collections.Counter()
        activations: collections.Counter[str] = collections.Counter()
        for block, size in self._at_the_peak(self._before).items():
            by_kind[block.kind] += size
            if block.kind == memory.ACTIVATIONS and block.where:
                activations[module_name(block.where.module, paths)] += size
        use, lines = super().use(paths)
        use = replace(
            use,
            before_bytes=self._before_bytes,
            capacity_bytes=virtual_gpu.target().memory_bytes,
            by_kind=dict(by_kind.most_common()),
            activations=dict(activations.most_common()),
        )
        return use, lines
