"""A stand-in for NCCL under one rank, which holds that rank to NCCL's rules.

The groups are really gloo's. The other ranks are taken to be stuck, so whatever waits for them
raises `Hang`.
"""

import torch.distributed as dist
from simulated_device import Hang


class StrictNccl:
    def __init__(self, monkeypatch, device):
        self.device, self.device_id = device, None
        self._init, self._destroy = dist.init_process_group, dist.destroy_process_group
        monkeypatch.setattr(dist, "init_process_group", self.init)
        monkeypatch.setattr(dist, "destroy_process_group", self.destroy)
        monkeypatch.setattr(dist.distributed_c10d, "_abort_process_group", self.abort)

    def init(self, backend, device_id=None, **options):
        assert backend == "nccl"
        self.device_id = device_id
        self._init("gloo", **options)

    def destroy(self):
        self._destroy()
        raise Hang("an orderly teardown waits for every rank")

    def abort(self):
        self._destroy()
        if self.device.gpu.graphs:
            raise Hang("a communicator waits for the graphs that use it")
