"""Ranks on a virtual GPU: this process is one of them, and the others are only assumed."""

import os
import sys
from typing import cast
from unittest import mock

import torch.distributed as dist

from ... import virtual_gpu
from ..protocol import Device
from .communicators import Comm
from .group_device import GroupDevice
from .world import Membership, World

_PER_NODE = 8  # as in most clusters


class VirtualWorld(World):
    """It is as large as any test wants."""

    def __init__(self, timeout: float) -> None:
        super().__init__(None, 0, sys.maxsize, _PER_NODE, timeout)
        self.joined = 1  # the size of its group

    def join(self, size: int, device: Device) -> Membership:
        if self.joined != size or not dist.is_initialized():
            self.leave()
            per_node = min(size, self.per_node)
            variables = {
                "RANK": self.rank,
                "LOCAL_RANK": 0,  # what an earlier rank has left in a cache is on that device
                "WORLD_SIZE": size,
                "LOCAL_WORLD_SIZE": per_node,
            }
            self._variables = mock.patch.dict(os.environ, {k: str(v) for k, v in variables.items()})
            self._variables.start()
            self.joined = size
            virtual_gpu.join(size, self.rank)
            # With no other rank to agree with, the device stands for its group.
            comm = Comm(device, per_node, self.timeout)
            self._membership = Membership(comm, cast(GroupDevice, device))
        return self._membership

    def leave(self) -> None:
        if self.joined > 1:
            self.joined = 1
            self._variables.stop()
            if dist.is_initialized():
                dist.destroy_process_group()
