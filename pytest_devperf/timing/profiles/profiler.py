"""Which operators one call runs, and what it allocates."""

import bisect
import collections
import contextlib
import itertools
import os
import re
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from ... import clock
from ...compat.torch_internals import ProfiledEvent, profiled_events, profiler_is_running
from ...compat.triton_internals import noting_choices
from ...devices.protocol import Device
from ...devices.ranks.gloo import let_collectives_end
from ...gc_pause import gc_paused
from ...records.measurement import CallSummary

_OPERATOR = re.compile(r"\w+::\w+")
_BOOKKEEPING = re.compile(r"resolve_|lift_fresh|detach|profiler::")
_PAUSE_SECONDS = 2e-4  # lets another thread run
MARK = "devperf call"


def _profiled(work: Callable[[], object]) -> list[ProfiledEvent] | None:
    """The events of one run of `work`, in order. There are none while another profiler is on.

    This uses the profiler, since a dispatch mode would make compiled code run eagerly.
    """
    if profiler_is_running():
        work()
        return None
    with quietly(), torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
        let_collectives_end()
    return sorted(profiled_events(profile), key=lambda e: (e.start_ns, -e.duration_ns))


def seconds_before_communicating(work: Callable[[], object], start: Callable[[], object]) -> float:
    """How long a call takes to get to its first collective, once `start` has returned."""

    def marked() -> None:
        start()
        with torch.profiler.record_function(MARK):
            work()

    events = _profiled(marked) or []
    called = list(itertools.dropwhile(lambda event: event.name != MARK, events))
    first = next((event for event in called if event.name.startswith("c10d::")), None)
    return (first.start_ns - called[0].start_ns) / 1e9 if first else 0.0


class ProfiledCall(NamedTuple):
    """One call's trace, and the most that it held in Python's heap, if that was watched."""

    summary: CallSummary | None
    heap_bytes: int = 0
    all_operators: frozenset[str] = frozenset()  # with those that others call


def profile_call(
    work: Callable[[], object], device: Device, with_heap: bool = False
) -> ProfiledCall:
    peak = None
    heap = 0

    def with_heap_peak() -> None:
        nonlocal heap
        with contextlib.ExitStack() as stack:
            if not tracemalloc.is_tracing():
                tracemalloc.start()
                stack.callback(_stop_tracing_the_heap)
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            work()
            heap = tracemalloc.get_traced_memory()[1] - before

    def with_peak() -> None:
        nonlocal peak
        peak = device.memory.peak_of(with_heap_peak if with_heap else work)

    # With the collector on, the peak would depend on when it happens to run.
    with gc_paused(), noting_choices() as choices:
        events = _profiled(with_peak)
    if events is None:
        return ProfiledCall(None)
    on_host = device.device.type == "cpu"
    sizes = [e.nbytes for e in events if e.name == "[memory]" and e.on_host == on_host]
    operators = dict(sorted(collections.Counter(e.name for e in _outermost(events)).items()))
    allocated = sum(size for size in sizes if size > 0)
    peak = max(itertools.accumulate(sizes, initial=0)) if peak is None else peak
    return ProfiledCall(
        CallSummary(operators, allocated, peak, choices or None),
        heap,
        frozenset(e.name for e in events),
    )


def _stop_tracing_the_heap() -> None:
    """Older Pythons crash if a native thread waits for the GIL to allocate while this stops."""
    let_collectives_end()
    clock.sleep(_PAUSE_SECONDS)
    tracemalloc.stop()


def operators_before_marks(work: Callable[[], object]) -> list[str]:
    """For each `MARK` that the work records, the operator that was called last."""
    events = _profiled(work) or []
    called = [event for event in _outermost(events) if not _BOOKKEEPING.search(event.name)]
    starts = [event.start_ns for event in called]
    places = (bisect.bisect(starts, event.start_ns) for event in events if event.name == MARK)
    return [called[place - 1].name if place else "an operator" for place in places]


def _outermost(events: list[ProfiledEvent]) -> Iterator[ProfiledEvent]:
    """The operators that the code calls directly, without those that they call in turn."""
    busy_until: dict[int, int] = collections.defaultdict(int)
    for event in events:
        if _OPERATOR.fullmatch(event.name) and event.start_ns >= busy_until[event.thread]:
            busy_until[event.thread] = event.start_ns + event.duration_ns
            yield event


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The profiler logs each start and stop, unless this is set when it first starts."""
    unset = "KINETO_LOG_LEVEL" not in os.environ
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"torch\.(autograd\.)?profiler")
            yield
    finally:
        if unset:
            del os.environ["KINETO_LOG_LEVEL"]
