"""What would make this machine's measurements steadier."""

import importlib.util
import os
from collections.abc import Iterator

from ...devices import heap, host
from ...devices.protocol import Device

_BUSY = 1.0  # the load that is more than the doctor's own


def advice(device: Device) -> Iterator[str]:
    cores = len(host.usable_cores())
    budget = host.core_budget()
    load = os.getloadavg()[0] if hasattr(os, "getloadavg") else 0
    if load > _BUSY + cores / 4:
        yield f"Run nothing else meanwhile: the load is {load:.1f} on {cores} cores."
    if budget < cores:
        yield f"Give the container whole cores: its quota is {budget} of {cores}, so it is paused."
    if device.admits_one_process():
        yield "Run `nvidia-smi --compute-mode=DEFAULT`: no second process can confirm a slowdown."
    yield from _for_the_cpu(budget) if device.device.type == "cpu" else _for_a_gpu(device)


def _for_the_cpu(cores: int) -> Iterator[str]:
    governor = host.governor()
    if governor not in ("", "performance"):
        yield f"Set the CPU's governor to `performance`: `{governor}` changes its clock."
    if host.is_virtual():
        yield "Fetch the git history, or use bare metal: a virtual machine's stored times drift."
    if cores < 4:
        yield f"Gate collectives on two cores for each rank: there are {cores} in all."
    if not heap.holds_tensors():
        yield (
            "Have torch's allocator keep its pages, as with MIMALLOC_PURGE_DELAY=-1: it isn't "
            "glibc's, which is the only one that the plugin can settle."
        )


def _for_a_gpu(device: Device) -> Iterator[str]:
    if device.device.type == "cuda" and "driver" in device.versions:
        if not importlib.util.find_spec("pynvml"):
            yield "Install nvidia-ml-py, so that batches at a throttled clock are dropped."
        yield "If it isn't locked yet, lock the GPU's clock: `nvidia-smi --lock-gpu-clocks=MHZ`."
    if not device.queue_timer():
        yield "Gate calls that take 100 µs or more: on this device their launches are timed too."
