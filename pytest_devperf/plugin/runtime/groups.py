"""What a case on ranks needs, whether we or torchrun started them."""

from collections.abc import Mapping
from typing import Any

from ...calls.options import CaseOptions
from ...compat import pytest_internals
from ...devices.ranks.world import has_backend
from ...errors import Unsupported
from ...ops.problem import Problem
from ...records.codec import encode
from ...runner.workers.messages import Ended
from .failures import GateFailure
from .runtime import Runtime


def order_of(problem: Problem, options: CaseOptions) -> dict[str, Any]:
    """All that a rank needs to run a catalogue operator, without the test that asked for it."""
    return {"problem": encode(problem), "options": encode(options)}


def check_devices(runtime: Runtime, device: str, problem: Problem | None, size: int) -> None:
    if not has_backend(runtime.devices.open(device).collective_backend):
        raise Unsupported(f"{device} has no collective backend in this build of torch")
    devices = runtime.devices.of_a_group(device)
    each_needs_one = device != "cpu" or (problem and "host" in problem.operator)
    needed = min(size, runtime.devices.world.per_node) if runtime.devices.world else size
    if each_needs_one and needed > len(devices):
        cause = f"it needs {needed} devices, and there is only {', '.join(devices)}"
        if device != "cpu":
            cause += "; ranks can't share one"
        raise Unsupported(cause)
    if runtime.devices.world and size > runtime.devices.world.size:
        raise Unsupported(f"it needs {size} ranks, and torchrun made {runtime.devices.world.size}")


def raise_endings(endings: Mapping[int, Ended]) -> None:
    """End this test as its ranks ended theirs."""
    __tracebackhide__ = True
    for rank, ending in endings.items():
        if ending.outcome == "failed":
            raise GateFailure(f"rank {rank} failed:\n{ending.report}")
        if ending.outcome == "missing":
            hint = "Do all ranks have the same files, and is its id the same in every process?"
            raise GateFailure(f"rank {rank} didn't collect this test. {hint}")
    for ending in endings.values():
        if ending.outcome == "skipped":
            pytest_internals.skip(ending.summary)
