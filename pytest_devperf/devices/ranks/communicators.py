"""The communicators that a test on ranks gets."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, cast

import torch.distributed as dist
from torch.distributed import ProcessGroup

from ...errors import InputError
from ...units import parse_dimension
from ..protocol import Device
from .gloo import new_threads_wait_their_turn


@dataclass(frozen=True)
class Hierarchy:
    """Ranks in equal nodes. A node's first rank is its leader."""

    inner: ProcessGroup  # this rank's node
    leaders: ProcessGroup | None  # None on a rank that isn't one
    inner_size: int
    outer_size: int


class Comm:
    """The value of the `comm` fixture.

    A communicator is made when first asked for, and torch needs every rank to take part in that.
    So all ranks must ask for the same ones, in the same order.
    """

    def __init__(self, device: Device, ranks_per_node: int, timeout: timedelta) -> None:
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self._device = device
        self._ranks_per_node = ranks_per_node
        self._timeout = timeout
        self._rings = [cast(ProcessGroup, dist.group.WORLD)]
        self._named: dict[str, ProcessGroup] = {}
        self._hierarchies: dict[int, Hierarchy] = {}
        self._joined = list(self._rings)
        self._turns = itertools.count()

    def ring(self, index: int = 0) -> ProcessGroup:
        """A communicator of all ranks. Rings can work at once. Ring 0 is torch's default."""
        if not isinstance(index, int) or index < 0:
            raise InputError(f"comm.ring() takes a whole number from 0 up, got {index!r}")
        while len(self._rings) <= index:
            self._rings.append(self._new(range(self.size)))
        return self._rings[index]

    def next_ring(self, rings: int = 2) -> ProcessGroup:
        """One of the first `rings` rings, each in turn. Every test starts at ring 0."""
        return self.ring(next(self._turns) % parse_dimension(rings))

    def named(self, name: str) -> ProcessGroup:
        """A communicator of all ranks that nothing else uses, as sync batch norm needs."""
        if name not in self._named:
            self._named[name] = self._new(range(self.size))
        return self._named[name]

    def hierarchy(self, inner: int | None = None) -> Hierarchy:
        """Nodes of `inner` ranks; by default, the real ones."""
        inner = self._ranks_per_node if inner is None else inner
        if not isinstance(inner, int) or inner < 2 or self.size % inner:
            raise InputError(
                f"a hierarchy needs size = inner × outer with inner > 1, but size is {self.size} "
                f"and inner is {inner!r}; give an inner that divides the group"
            )
        if inner not in self._hierarchies:
            starts = range(0, self.size, inner)
            nodes = [self._new(range(start, start + inner)) for start in starts]
            own = nodes[self.rank // inner]
            leaders = self._new(starts)
            leaders = leaders if self.rank in starts else None
            self._hierarchies[inner] = Hierarchy(own, leaders, inner, len(starts))
        return self._hierarchies[inner]

    def wait_all(self) -> None:
        """Wait for the work that was started on any communicator."""
        for group in self._joined:
            dist.barrier(group)  # it follows the group's earlier work
        self._device.synchronize()

    def _new(self, ranks: Sequence[int]) -> Any:
        with new_threads_wait_their_turn(self._ranks_per_node):
            group = dist.new_group(list(ranks), timeout=self._timeout)
        if self.rank in ranks:
            self._joined.append(group)
        return group

    def _start_test(self) -> None:
        self._turns = itertools.count()

    def __repr__(self) -> str:
        return f"<Comm rank {self.rank} of {self.size}>"
