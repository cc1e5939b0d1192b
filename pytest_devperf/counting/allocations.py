"""Adding a call's allocations and frees to its trace."""

import itertools
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .. import virtual_gpu
from ..calls.footprint import blocks_behind, storages_of
from ..calls.state.reach import Reach
from ..calls.tensors import tensors_in
from ..compat.torch_internals import in_backward_pass
from ..records import memory
from ..records.dtypes import respelt
from ..records.trace import Allocation, CallSite, Free, TraceEvent


class ResultAllocations:
    """Follows the tensors that operators return.

    A real allocator's own books include its kernels' scratch space, which differs by machine.
    """

    def __init__(self) -> None:
        self.residents: list[Allocation] = []
        self.unreached_bytes = 0
        self._events: list[TraceEvent] = []
        self._blocks = itertools.count()
        self._storages: dict[int, tuple[Any, int, int]] = {}  # a weak reference, a block and a size

    def start(self, events: list[TraceEvent]) -> None:
        self._events = events

    def stop(self) -> None:
        self._storages.clear()

    def before_operator(self, site: CallSite, tensors: list[Tensor]) -> None:
        """It is about to get these."""

    def after_backward(self) -> None:
        """A backward pass has ended."""

    def note_graph(self, pool: int) -> None:
        """The call has replayed a graph whose memory is in this pool."""

    def after_operator(
        self, site: CallSite, operator: str, results: list[Tensor], are_new: bool
    ) -> None:
        """Results that aren't new may have been resized."""
        for result in results:
            if result.layout != torch.strided:
                continue
            storage = result.untyped_storage()
            key = id(storage)
            if are_new and key not in self._storages:
                reference = weakref.ref(storage, lambda _, key=key: self._release(key))  # type: ignore[misc]
                self._storages[key] = reference, next(self._blocks), 0
            if key not in self._storages:
                continue
            reference, block, size = self._storages[key]
            self._storages[key] = reference, block, storage.nbytes()
            growth = storage.nbytes() - size
            if growth > 0:
                dtype = respelt(result.dtype)
                event = Allocation(site, block, growth, operator, dtype, tuple(result.shape))
                self._events.append(event)
            elif growth < 0:
                self._events.append(Free(block, -growth))

    def _release(self, key: int) -> None:
        _, block, size = self._storages.pop(key)
        self._events.append(Free(block, size))


class VirtualAllocations(ResultAllocations):
    """Follows the virtual GPU's allocator, and tells of which kind each block is.

    It holds no tensor but the parameters, so that all else is freed when it would be.
    """

    def __init__(self, reach: Reach, unreached_bytes: int, other_bytes: int = 0) -> None:
        """`reach` is the call's, as it begins. `other_bytes` are its own too, but not in that."""
        super().__init__()
        self._optimizers = reach.optimizers
        self._parameters = [each for each in reach.tensors if isinstance(each, nn.Parameter)]
        blocks = blocks_behind(reach.tensors)
        self._live = {address: self._resident(*block) for address, block in blocks.items()}
        self._unreached = self._resident(unreached_bytes)
        self._other = self._resident(other_bytes)
        self._pools: set[int] = set()
        self.unreached_bytes = unreached_bytes
        self.residents = [*self._live.values(), self._unreached, self._other]
        self._label_owned()

    def _resident(self, size: int, device: int = 0) -> Allocation:
        return Allocation(None, next(self._blocks), size, kind=memory.OTHER, device=device)

    def note_graph(self, pool: int) -> None:
        """What that pool keeps beyond its tensors is then the call's own."""
        if pool in self._pools:
            return
        self._pools.add(pool)
        holder = self._other if self._other.bytes else self._unreached
        resident = self._resident(min(virtual_gpu.idle_in_graphs(pool), holder.bytes))
        resident.kind = memory.GRAPH_POOLS
        self.residents.append(resident)
        holder.bytes -= resident.bytes
        self.unreached_bytes = self._unreached.bytes

    def start(self, events: list[TraceEvent]) -> None:
        super().start(events)
        virtual_gpu.set_logging(True)

    def stop(self) -> None:
        self._read_log(None, "", [])
        virtual_gpu.set_logging(False)
        self._label_owned()

    def before_operator(self, site: CallSite, tensors: list[Tensor]) -> None:
        self._read_log(site, "an allocation", [])
        # FSDP's whole parameters have memory only while they are in use.
        self._label([each for each in tensors if type(each) is nn.Parameter], memory.PARAMETERS)

    def after_backward(self) -> None:
        self._label_gradients()

    def after_operator(
        self, site: CallSite, operator: str, results: list[Tensor], are_new: bool
    ) -> None:
        self._read_log(site, operator, results)

    def _read_log(self, site: CallSite | None, operator: str, results: list[Tensor]) -> None:
        for address, size, stream, device in virtual_gpu.logged():
            if size < 0:
                unknown = self._other if self._other.bytes else self._unreached
                self._events.append(Free(self._live.pop(address, unknown).block, -size))
                continue
            is_activation = site and site.module and not in_backward_pass()
            kind = memory.ACTIVATIONS if is_activation else memory.TEMPORARIES
            allocation = Allocation(site, next(self._blocks), size, operator, kind=kind)
            allocation.stream = stream
            allocation.device = device
            for result in results:
                if result.layout == torch.strided and result.data_ptr() == address:
                    allocation.dtype = respelt(result.dtype)
                    allocation.shape = tuple(result.shape)
            self._live[address] = allocation
            self._events.append(allocation)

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
            allocation = self._live.get(storage.data_ptr())
            if allocation:
                allocation.kind = kind
