"""How long the host is busy with each event. These are estimates for a server's core."""

from ..records.trace import (
    Attention,
    Convolution,
    HostWork,
    Launch,
    Pause,
    Product,
    TraceEvent,
    Transfer,
    View,
    Wait,
)
from ..units import GIB

_PYTHON_CALL_US = 0.3
_VIEW_US = 1.5
_LAUNCH_US = 7.0
_OPERAND_US = 0.3  # which counts for the lists that optimizers pass
_LIBRARY_US = 18.0  # cuBLAS and cuDNN first choose a kernel
_COLLECTIVE_US = 25.0
_WAIT_US = 5.0
# What the host computes by itself: one core's rates.
_OPERATOR_US = 2.0
_BYTES_PER_US = 1e4
_FLOPS_PER_US = 5e4
_COMPARISONS_PER_US = 200
_PAUSES_US = {
    "gc.collect": 150_000.0,  # from the figures in pull request 2894 of peft
    "empty_cache": 100.0,
    "a graph's launch": 10.0,
    "Triton's launcher": 18.0,  # from pull request 3648 of Triton
    "autograd's thread": 75.0,  # waking it and waiting for it, from issue 157407 of PyTorch
}
_REALLOCATING_US = 10_000 / GIB  # for each byte that is given back and taken again, as in peft


def host_time(event: TraceEvent) -> float:
    if isinstance(event, HostWork):
        return event.python_calls * _PYTHON_CALL_US
    if isinstance(event, View):
        return _VIEW_US
    if isinstance(event, Launch):
        return _launch_time(event)
    if isinstance(event, Transfer):
        return 0.0 if event.is_replayed else _COLLECTIVE_US
    if isinstance(event, Pause):
        return _PAUSES_US[event.cause] + event.bytes * _REALLOCATING_US
    return _WAIT_US if isinstance(event, Wait) else 0.0


def _launch_time(launch: Launch) -> float:
    if launch.is_on_host:
        moving = launch.bytes / _BYTES_PER_US + launch.comparisons / _COMPARISONS_PER_US
        return _OPERATOR_US + moving + launch.flops / _FLOPS_PER_US
    if launch.is_replayed:
        return 0.0
    if isinstance(launch.form, Product | Convolution | Attention):
        return _LIBRARY_US
    return _LAUNCH_US + len(launch.operands) * _OPERAND_US
