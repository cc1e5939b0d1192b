"""This process as a rank: the default process group, made when needed and kept while it fits."""

import collections
import os
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ...compat.torch_internals import abort_process_groups
from ..protocol import Device
from .communicators import Comm
from .gloo import let_collectives_end, new_threads_wait_their_turn
from .group_device import GroupDevice

dist: Any = torch.distributed  # some builds have little more than its `is_available`
_LOOPBACKS = {"linux": "lo", "win32": "Loopback Pseudo-Interface 1"}  # gloo's names for them
_WATCHDOG_SECONDS = 90  # after a time-out, NCCL's watchdog gathers its logs before it frees a rank


class Membership(NamedTuple):
    """This rank's place in the current process group."""

    comm: Comm
    device: GroupDevice


class World:
    """All the ranks of one launch. The first so many of them can form the default group."""

    def __init__(self, store: Any, rank: int, size: int, per_node: int, timeout: float) -> None:
        self.store = store
        self.rank = rank
        self.size = size
        self.per_node = per_node
        self.timeout = timedelta(seconds=timeout)
        self.patience = timeout  # for a rank's answer, in seconds
        self._joined: tuple[int, str] | None = None
        self._joins: collections.Counter[int] = collections.Counter()

    @staticmethod
    def of_workers(home: Path, rank: int, size: int, timeout: float) -> "World":
        """Ranks that we started. They meet in a file, and listen on loopback only."""
        loopback = _LOOPBACKS.get(sys.platform, "lo0")
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
        os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
        # The controller's time-out must come first, since it can tell which rank is stuck.
        return World(dist.FileStore(str(home / "store"), size), rank, size, size, 2 * timeout + 60)

    @staticmethod
    def of_torchrun(timeout: float) -> "World":
        # torchrun has NCCL's watchdog end the process on a time-out. This ends only the group.
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "2"
        store, rank, size = next(dist.rendezvous("env://", timeout=timedelta(seconds=timeout)))
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        per_node = int(os.environ.get("LOCAL_WORLD_SIZE", size))
        return World(dist.PrefixStore(f"devperf/{restarts}", store), rank, size, per_node, timeout)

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
            store = dist.PrefixStore(f"group{size}/{self._joins[size]}", self.store)
            per_node = min(size, self.per_node)
            backend = device.collective_backend
            # Or barriers, and tensors on plain "cuda", would land on the first device.
            device.make_current()
            own = {"device_id": device.device} if backend == "nccl" else {}
            place = {"store": store, "rank": self.rank, "world_size": size, "timeout": self.timeout}
            with new_threads_wait_their_turn(per_node):
                dist.init_process_group(backend, **place, **own)
                control = dist.new_group(backend="gloo", timeout=self.timeout)
            self.patience = self.timeout.total_seconds()
            if backend != "gloo":
                self.patience += _WATCHDOG_SECONDS
            comm = Comm(device, per_node, self.timeout)
            self._membership = Membership(comm, GroupDevice(device, control, per_node))
            self._joined = size, device.device.type
        return self._membership

    def leave(self) -> None:
        """End this rank's groups without waiting for another rank, which may be stuck or gone."""
        if self._joined:
            self._joined = None
            device = self._membership.device.own
            del self._membership
            device.release_graphs()  # NCCL waits for every graph that holds one of its calls
            if dist.is_initialized():
                let_collectives_end()
                # With gloo this also frees the ranks that wait for this one. Any other backend's
                # orderly end is a collective.
                if device.collective_backend == "gloo":
                    dist.destroy_process_group()
                else:
                    abort_process_groups()


def has_backend(name: str) -> bool:
    """gloo is always needed, to keep the ranks in step."""
    return bool(
        name and dist.is_available() and all(map(dist.is_backend_available, (name, "gloo")))
    )


def launched_by_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
