"""This process as a rank: the default process group, made when needed and kept while it fits."""

import collections
import os
import socket
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch.distributed as dist
from torch.distributed import FileStore, PrefixStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from ..devices.protocol import Device
from .communicators import Comm
from .group_device import GroupDevice
from .scheduling import new_threads_wait_their_turn


class Membership(NamedTuple):
    """This rank's place in the current process group."""

    comm: Comm
    device: GroupDevice


class World:
    """All the ranks of one launch. The first so many of them can form the default group."""

    def __init__(self, store: Any, rank: int, size: int, per_node: int, timeout: float) -> None:
        self.store, self.rank, self.size, self.per_node = store, rank, size, per_node
        self.timeout = timedelta(seconds=timeout)
        self._joined: tuple[int, str] | None = None
        self._joins: collections.Counter[int] = collections.Counter()

    @staticmethod
    def of_workers(home: Path, rank: int, size: int, timeout: float) -> "World":
        """Ranks that we started. They meet in a file, and listen on loopback only."""
        loopback = "lo" if sys.platform == "linux" else socket.if_nameindex()[0][1]
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
        # The controller's time-out must come first, since it can tell which rank is stuck.
        return World(FileStore(str(home / "store"), size), rank, size, size, 2 * timeout + 60)

    @staticmethod
    def of_torchrun(timeout: float) -> "World":
        store, rank, size = next(rendezvous("env://", timeout=timedelta(seconds=timeout)))
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        per_node = int(os.environ.get("LOCAL_WORLD_SIZE", size))
        return World(PrefixStore(f"devperf/{restarts}", store), rank, size, per_node, timeout)

    @property
    def local_rank(self) -> int:
        return self.rank % self.per_node

    def topology(self, size: int) -> str:
        """Nodes by ranks on each, for a group of the first `size` ranks."""
        per_node = min(size, self.per_node)
        nodes, rest = divmod(size, per_node)
        return f"{nodes}x{per_node}" + (f"and{rest}" if rest else "")

    def join(self, size: int, device: Device) -> Membership:
        """Make the first `size` ranks the default process group. All of them must call this."""
        if self._joined != (size, device.device.type) or not dist.is_initialized():
            self.leave()
            self._joins[size] += 1
            store = PrefixStore(f"group{size}/{self._joins[size]}", self.store)
            per_node, backend = min(size, self.per_node), device.collective_backend
            with device.selected(), new_threads_wait_their_turn(per_node):
                dist.init_process_group(
                    backend, store=store, rank=self.rank, world_size=size, timeout=self.timeout
                )
                control = dist.new_group(backend="gloo", timeout=self.timeout)
            comm = Comm(device, per_node, self.timeout)
            self._membership = Membership(comm, GroupDevice(device, control, per_node))
            self._joined = size, device.device.type
        return self._membership

    def leave(self) -> None:
        """Destroy the group. That also unblocks the ranks that wait for this one."""
        if self._joined:
            self._joined = None
            del self._membership
            if dist.is_initialized():
                dist.destroy_process_group()


def launched_by_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
