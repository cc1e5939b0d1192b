"""A performance gate for PyTorch kernels.

These names are all of the public API. Each is imported when first used, so that a pytest run
which doesn't measure anything never loads torch.

PYTEST_DONT_REWRITE: a worker imports the package before pytest starts, which pytest would warn of.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.result import Result as Result
    from .devices.context import DeviceContext as DeviceContext
    from .ops.operator import Operator as Operator
    from .plugin.api import Devperf as Devperf
    from .plugin.failures import PerformanceRegression as PerformanceRegression

_HOMES = {
    "DeviceContext": ".devices.context",
    "Devperf": ".plugin.api",
    "Operator": ".ops.operator",
    "PerformanceRegression": ".plugin.failures",
    "Result": ".core.result",
}
__all__ = ["DeviceContext", "Devperf", "Operator", "PerformanceRegression", "Result"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
