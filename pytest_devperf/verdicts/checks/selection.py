"""The list of checks, and which of them a selection turns on."""

import functools

from ...records.selection import CHECK_NAMES, Selection
from .check import Check
from .comm import CommCheck
from .compile import CompileCheck
from .floor import FloorCheck
from .host_time import FirstCallCheck, LaunchCheck
from .kernel import KernelCheck
from .leak import LeakCheck
from .mean import MeanCheck
from .memory import MemoryCheck
from .overlap import OverlapCheck
from .speedup import SpeedupCheck
from .syncs import SyncsCheck
from .threads import ThreadsCheck
from .time import TimeCheck
from .work import WorkCheck

# A case has its findings in this order.
CHECKS: tuple[Check, ...] = (
    TimeCheck(),
    FloorCheck(),
    SpeedupCheck(),
    MeanCheck(),
    LeakCheck(),
    CompileCheck(),
    WorkCheck(),
    CommCheck(),
    KernelCheck(),
    MemoryCheck(),
    ThreadsCheck(),
    SyncsCheck(),
    LaunchCheck(),
    FirstCallCheck(),
    OverlapCheck(),
)


FLOORS = {check.name: check.floor for check in CHECKS if check.floor}


@functools.cache
def selected(
    *selections: Selection, on_accelerator: bool, on_target: bool = False
) -> tuple[str, ...]:
    """A later selection replaces an earlier one, unless it only turns checks off."""
    here = "accelerator" if on_accelerator else "cpu"
    if on_target:
        here = "target"
    default = {check.name for check in CHECKS if check.default in ("always", here)}
    counted = {check.name for check in CHECKS if check.is_counted}
    by_keyword = {check.name for check in CHECKS if check.default == "by keyword"}
    groups = {"default": default, "all": set(CHECK_NAMES)}
    on = default | by_keyword
    for words in selections:
        named = [word for word in words if not word.startswith("no-")]
        if named:
            on = by_keyword.union(*(groups.get(word, {word}) for word in named))
            if on_target and on - counted - by_keyword:
                on.add("work")  # it stands in for the checks that need a clock
        on -= {word.removeprefix("no-") for word in words if word not in named}
    if on_target:
        on &= counted
    return tuple(name for name in CHECK_NAMES if name in on)
