"""The checks. Each is one object in one file, with a line here."""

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
