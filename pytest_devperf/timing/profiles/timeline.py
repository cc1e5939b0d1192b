"""From the profiler's timeline of some calls to the seconds of each place in each call."""

import collections
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...compat.torch_internals import TimelineEvent
from ...records.breakdown import PYTHON
from ...records.source import Line
from .steps import STEP, ProfileStep

CALL = "devperf timed call"
_BACKWARD = "autograd::engine::evaluate_function: "
_LEAF = re.compile(r"(aten|c10d|_c10d_functional|mkl|mkldnn|onednn|quantized)::")
_CUSTOM = re.compile(r"(?!autograd|profiler|torch)\w+::\w+$")
_LAUNCH = re.compile(r"(cu|hip|ur|ze)[a-z]*[A-Z]")
_KERNEL = re.compile(r"\b(cpp|triton)_\w*fused\w*?(?=(_\d+)?\b)")  # its number moves with any edit


class Key(NamedTuple):
    module: str
    operator: str
    function: str
    line: Line | None


Seconds = dict[Key, float]


class _Open(NamedTuple):
    """An event that has begun, with what it passes on to those inside it."""

    end_ns: float
    key: Key | None = None  # of the innermost operator or backward node
    began_at: Key | None = None  # where Python was then
    is_leaf: bool = False  # what it calls is its own business
    is_backward: bool = False
    is_timed: bool = False


class _Sweep:
    """Goes through the host's events in order, and knows whose time it is at each moment."""

    def __init__(self, steps: Sequence[ProfileStep], paths: Mapping[int, str]) -> None:
        self._steps = iter(steps)
        self._paths = paths
        self._here = Key("", PYTHON, "torch", None)
        self._forward: dict[int, Key] = {}  # by sequence number
        self._open = [_Open(math.inf)]
        self._now = 0.0
        self.calls: list[Seconds] = []
        self.launches: dict[int, tuple[int, Key]] = {}  # the call and the place, by correlation

    def enter(self, event: TimelineEvent) -> None:
        self.advance(event.start_ns)
        outer = self._open[-1]
        name = event.name
        own = outer._replace(end_ns=min(event.start_ns + event.duration_ns, outer.end_ns))
        if name == STEP:
            self._here = self._at(next(self._steps))
            own = own._replace(is_timed=False)
        elif name == CALL:
            self.calls.append(collections.defaultdict(float))
            own = own._replace(is_timed=True)
        elif name.startswith(_BACKWARD):
            made = self._forward.get(event.sequence, self._here)
            key = made._replace(operator=name.removeprefix(_BACKWARD))
            own = own._replace(key=key, began_at=self._here, is_backward=True)
        elif not outer.is_leaf and (_LEAF.match(name) or _CUSTOM.match(name)):
            shapes = ", ".join(str(shape) for shape in event.shapes if shape)
            within = f" in {outer.key.operator.partition('(')[0]}" if outer.key else ""
            key = self._key._replace(operator=f"{name}({shapes}){within}")
            own = own._replace(key=key, began_at=self._here, is_leaf=bool(_LEAF.match(name)))
        elif outer.is_timed and _LAUNCH.match(name):
            self.launches[event.correlation] = len(self.calls) - 1, self._key
        self._open.append(own)
        if event.sequence >= 0 and not own.is_backward:
            self._forward[event.sequence] = self._key

    def advance(self, until: float) -> None:
        while True:
            top = self._open[-1]
            if top.is_timed:
                self.calls[-1][self._key] += (min(top.end_ns, until) - self._now) / 1e9
            self._now = min(top.end_ns, until)
            if top.end_ns > until or len(self._open) == 1:
                return
            self._open.pop()

    @property
    def _key(self) -> Key:
        """A custom operator's or a backward node's time is its own, but for the Python in it."""
        top = self._open[-1]
        if top.key is None:
            return self._here
        if top.is_leaf or top.began_at == self._here:
            return top.key
        return self._here._replace(module=self._here.module or top.key.module)

    def _at(self, step: ProfileStep) -> Key:
        module = self._paths.get(id(step.module), "")
        if not step.line:
            return Key(module, PYTHON, "torch", None)
        code, number = step.line
        operator = PYTHON
        if step.generated:
            found = _KERNEL.search(Line(step.generated[0].co_filename, step.generated[1]).text)
            operator = f"the compiled {found[0]}" if found else PYTHON
        return Key(module, operator, code.co_name, Line(code.co_filename, number))


def seconds_by_call(
    events: Sequence[TimelineEvent], steps: Sequence[ProfileStep], paths: Mapping[int, str]
) -> tuple[list[Seconds], list[Seconds]]:
    """On the host, and on an accelerator. Threads count as one: in a backward pass, one waits."""
    sweep = _Sweep(steps, paths)
    for event in sorted(events, key=lambda each: (each.start_ns, -each.duration_ns)):
        if event.on_host:
            sweep.enter(event)
    sweep.advance(math.inf)
    kernels: list[Seconds] = [collections.defaultdict(float) for _ in sweep.calls]
    for event in events:
        if not event.on_host and event.correlation in sweep.launches:
            call, key = sweep.launches[event.correlation]
            key = key._replace(operator=event.name[:80]) if key.operator == PYTHON else key
            kernels[call][key] += event.duration_ns / 1e9
    return sweep.calls, kernels
