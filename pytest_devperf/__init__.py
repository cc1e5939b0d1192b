"""A performance gate for PyTorch kernels.

These names and those of `pytest_devperf.tuning` are all of the public API. Each is imported when
first used, so that a pytest run which doesn't measure anything never loads torch.

PYTEST_DONT_REWRITE: a worker imports the package before pytest starts, which pytest would warn of.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .cases.pipelines.step import Step as Step
    from .devices.context import DeviceContext as DeviceContext
    from .devices.description import DeviceType as DeviceType
    from .devices.ranks.communicators import Comm as Comm
    from .devices.streams import Event as Event
    from .devices.streams import Stream as Stream
    from .ops.operator import Operator as Operator
    from .plugin.api import Devperf as Devperf
    from .plugin.runtime.failures import PerformanceRegression as PerformanceRegression
    from .records.result import Result as Result
    from .records.targets import TARGETS as TARGETS
    from .records.targets import Target as Target
    from .tuning import TuneSettings as TuneSettings
    from .tuning import tuned as tuned

_HOMES = {
    ".devices.ranks.communicators": ["Comm"],
    ".records.result": ["Result"],
    ".records.targets": ["TARGETS", "Target"],
    ".devices.context": ["DeviceContext"],
    ".devices.description": ["DeviceType"],
    ".devices.streams": ["Event", "Stream"],
    ".ops.operator": ["Operator"],
    ".cases.pipelines.step": ["Step"],
    ".plugin.api": ["Devperf"],
    ".plugin.runtime.failures": ["PerformanceRegression"],
    ".tuning": ["TuneSettings", "tuned"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
