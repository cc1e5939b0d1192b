"""The Triton kernels of a run, by target."""

from ..records import kernels
from ..records.kernels import Kernel
from ..records.run import Run
from ..units import format_size, shortened

_LONGEST_NAME = 44  # Inductor's list every operator that they fuse
COLUMNS = "kernel", "target", "registers", "spills", "shared", "occupancy", "has"


def rows(run: Run, with_inductors: bool = True) -> list[tuple[str, ...]]:
    """One for each kernel on each target, with the worst of the forms that the cases launch."""
    worst: dict[tuple[str, str], Kernel] = {}
    for result in run.results:
        for kernel in result.kernels:
            if kernel.name.startswith(kernels.INDUCTORS) and not (with_inductors or kernel.fault):
                continue
            key = kernel.name, result.origin.target or result.origin.device_name
            worst[key] = max(worst.get(key, kernel), kernel, key=_demand)
    return [
        (shortened(name, _LONGEST_NAME), target, *_cells(worst[name, target]))
        for name, target in sorted(worst)
    ]


def _demand(kernel: Kernel) -> tuple[bool, int, int, int]:
    return bool(kernel.fault), kernel.spill_bytes, kernel.shared_bytes, kernel.registers


def _cells(kernel: Kernel) -> tuple[str, ...]:
    shared = format_size(kernel.shared_bytes)
    if kernel.fault:
        return "-", "-", shared if kernel.shared_bytes else "-", "-", kernel.fault.partition(":")[0]
    features = [each for each in (*kernels.GOOD, *kernels.BAD) if kernel.marks_of(each)]
    sizes = str(kernel.registers), format_size(kernel.spill_bytes), shared
    return *sizes, f"{kernel.occupancy_pct}%", ", ".join(features)
