"""The devices that cases run on: one protocol, and one file for each backend."""

import functools
import platform
import re
from collections.abc import Callable

import numpy as np
import torch
from torch.profiler import ProfilerActivity

from .. import virtual_gpu
from ..errors import InputError, unknown
from .accelerator import Accelerator
from .cpu import Cpu
from .description import DeviceType
from .protocol import Device
from .virtual import VirtualGpu

BACKENDS: dict[str, Callable[[torch.device, int], Device]] = {"cpu": Cpu}


def register(kind: DeviceType) -> None:
    try:
        module = torch.get_device_module(kind.name)
    except (AttributeError, RuntimeError) as error:
        raise InputError(f"torch has no device type for {kind!r:.80}: {error}") from None
    required = ("is_available", "device_count", "synchronize", "Event")
    missing = [name for name in required if not hasattr(module, name)]
    if missing:
        raise InputError(f"the module torch.{kind.name} lacks {', '.join(missing)}; add them")
    BACKENDS[kind.name] = functools.partial(Accelerator, kind)


register(DeviceType("cuda", "nccl", ProfilerActivity.CUDA, report_name="GPU"))  # ROCm too
register(DeviceType("xpu", "xccl", ProfilerActivity.XPU))
register(DeviceType("mps"))


def present_devices() -> list[str]:
    """The names of this machine's devices, accelerators first."""
    names = []
    for kind in BACKENDS:
        if kind == "cpu":
            continue
        module = torch.get_device_module(kind)
        if module.is_available():
            names += [f"{kind}:{index}" for index in range(module.device_count())]
    return [*names, "cpu"]


def select_devices(selection: str | None) -> list[str]:
    """The devices that a list such as `cuda:0,cuda:1` names. By default the first present."""
    if selection is not None and selection.strip().lower() == "cpu":
        return ["cpu"]  # without waking an accelerator's driver
    present = present_devices()
    if selection is None:
        return present[:1]
    if selection.strip().lower() == "all":
        return present
    names = [_full_name(name.strip().lower(), present) for name in selection.split(",")]
    if len(set(names)) < len(names):
        raise InputError(f"{selection!r} names a device twice; list each once")
    return names


def _full_name(name: str, present: list[str]) -> str:
    if not name:
        raise InputError("the list has an empty item; give it as cpu or cuda:0,cuda:1")
    kind, _, index = name.partition(":")
    if kind not in BACKENDS:
        raise unknown("device type", kind, BACKENDS)
    full = "cpu" if name in ("cpu", "cpu:0") else f"{kind}:{index or 0}"
    if full not in present:
        raise InputError(f"there is no device {name!r} here; choose from: {', '.join(present)}")
    return full


def open_device(name: str, threads: int) -> Device:
    device = torch.device(name)
    if device.type not in BACKENDS:
        raise unknown("device type", device.type, BACKENDS)
    if device.type == "cuda" and virtual_gpu.is_installed():
        return VirtualGpu()
    return BACKENDS[device.type](device, threads)


def device_class(device: Device) -> str:
    """The name under which baselines are kept: the hardware and the settings that change speed."""
    model = re.sub(r"\((r|tm)\)|@.*|\b[\d.]+ ?ghz\b|\b(cpu|processor)\b", "", device.name.lower())
    words = " ".join([device.device.type, model, *(t.replace(" ", "") for t in device.traits)])
    return re.sub(r"[^a-z0-9_.]+", "-", words.lower()).strip("-.")


def software(device: Device) -> dict[str, str]:
    """Versions and modes that change speed. A difference is shown, and is still compared."""
    python = ".".join(platform.python_version_tuple()[:2])
    versions = {"torch": str(torch.__version__), "python": python, "numpy": np.__version__}
    own = {name.lower(): version for name, version in device.versions.items()}
    return versions | {"matmul": _matmul_mode()} | own


def target_software() -> dict[str, str]:
    """All that counts depend on. A build's label, such as +cpu, says nothing about them."""
    python = ".".join(platform.python_version_tuple()[:2])
    return {"torch": str(torch.__version__).partition("+")[0], "python": python}


def _matmul_mode() -> str:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # it refuses once the newer, per-backend setting has been used
        return str(torch.backends.cuda.matmul.fp32_precision)
