"""What a benchmarking helper such as Triton's `do_bench` gets on a virtual GPU: the prediction."""

from collections.abc import Callable

from .. import virtual_gpu
from ..compat.torch_operators import OperatorCall
from ..compat.triton_launches import TritonLaunch
from ..prediction.summary import Forecast
from ..records.source import Line
from ..records.trace import CallSite, Trace, TraceEvent
from . import operations

_NOWHERE = CallSite(0, Line("", 0))


def predicted_ms(fn: Callable[[], object]) -> float:
    """Of its kernels. Such a helper keeps the host out of the time, as far as it can."""
    fn()  # it may compile
    events: list[TraceEvent] = []
    for _, work in virtual_gpu.work_of(fn):
        if isinstance(work, OperatorCall):
            events.append(operations.launch_of(work, operations.arguments_of(work), _NOWHERE, 0))
        elif isinstance(work, TritonLaunch):
            events.append(operations.triton_event(work, _NOWHERE, 0))
    return max(Forecast(Trace(events), virtual_gpu.time_model()).device_us, 1) / 1e3
