"""The checks. Each is one object in one file, with a line here."""

from .check import Check
from .comm import Comm
from .compile import Compile
from .floor import Floor
from .host_time import FirstCall, Launch
from .kernel import Kernels
from .leak import Leak
from .mean import Mean
from .memory import Memory
from .overlap import Overlap
from .speedup import Speedup
from .syncs import Syncs
from .threads import Threads
from .time import Time
from .work import Work

# They observe in this order, so those that share the long run come together.
CHECKS: tuple[Check, ...] = (
    Time(),
    Floor(),
    Speedup(),
    Mean(),
    Leak(),
    Compile(),
    Work(),
    Comm(),
    Kernels(),
    Memory(),
    Threads(),
    Syncs(),
    Launch(),
    FirstCall(),
    Overlap(),
)
