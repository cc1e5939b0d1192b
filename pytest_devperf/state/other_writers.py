"""Leaving alone what other threads or processes may write."""

import contextlib
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from types import CellType, FrameType, FunctionType

from .. import clock
from ..calls.tensors import is_plain
from .changes import Change, Changes, Write, place_of
from .holders import ClosureVariable, Globals
from .objects import is_entered
from .reach import Reach

_LEAST_PAUSE = 0.02  # seconds; enough for another process to get a core
_LONGEST_PAUSE = 1.0  # bounds the wait for a slow call


class OtherWriters:
    """Python's other threads, and the processes that share some memory."""

    def __init__(self, mapped: Collection[int]) -> None:
        self._mapped = mapped

    def left_out_of(self, changes: Changes, again: Callable[[], object] | None = None) -> Changes:
        """`again` repeats the call, which tells more of its own writes to shared memory."""
        if not changes:
            return changes
        threads = _OtherThreads()
        changes = changes.only(lambda change: not threads.reach(change))
        shared = self._shared(changes)
        if not shared:
            return changes
        # Repeats must find the rest as the first call left it, and leave it so.
        rest = changes.without(shared.places)
        rest.remember_results()

        def repeat() -> None:
            rest.undo()
            try:
                if again:
                    again()
            finally:
                rest.redo()

        own = _recurring(shared, repeat if again else None)
        return changes.without(shared.places - own.places)

    def share_memory_in(self, changes: Changes) -> bool:
        return bool(self._shared(changes))

    def _shared(self, changes: Changes) -> Changes:
        return changes.only(lambda change: change.place[0] in self._mapped)


class _OtherThreads:
    """All that they can reach now. No test could tell their writes from the call's for sure."""

    def __init__(self) -> None:
        ours = {each.ident for each in threading.enumerate() if each.name.startswith("devperf-")}
        ours.add(threading.get_ident())
        threads = [each for each in threading.enumerate() if each.ident not in ours]
        stacks = [frame for ident, frame in sys._current_frames().items() if ident not in ours]
        frames = [frame for innermost in stacks for frame in _entered_frames(innermost)]
        roots: list[object] = [tuple(vars(thread).values()) for thread in threads]
        roots += (tuple(frame.f_locals.values()) for frame in frames)
        roots += map(_function_of, frames)
        reach = Reach({".": tuple(roots)})
        self._objects = reach.paths
        self._storages = {place_of(t) for t in (*reach.tensors, *reach.arrays) if is_plain(t)}
        spaces = (holder for holder in reach.contents if isinstance(holder, Globals))
        self._globals = {(id(space.target), name) for space in spaces for name in space.names}
        # A frame shows the values of its closure, and not the cells that hold them.
        codes = [frame.f_code for frame in frames]
        self._variables = {name for c in codes for name in (*c.co_freevars, *c.co_cellvars)}

    def reach(self, change: Change) -> bool:
        if isinstance(change, Write):
            return change.place in self._storages
        if isinstance(change.holder, Globals):
            return change.place in self._globals
        if isinstance(change.holder, ClosureVariable) and change.holder.path in self._variables:
            return True
        return id(change.holder.target) in self._objects


def _entered_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        if is_entered(frame.f_globals.get("__name__")):
            yield frame
        frame = frame.f_back


def _function_of(frame: FrameType) -> FunctionType:
    """A stand-in, through which the walk finds the globals that the frame's code names."""
    closure = tuple(CellType() for _ in frame.f_code.co_freevars)
    return FunctionType(frame.f_code, frame.f_globals, closure=closure)


def _recurring(changes: Changes, again: Callable[[], object] | None) -> Changes:
    """Those that stop while the call rests, and recur when it is made again.

    Resting comes first, since trying again would lose what another process writes meanwhile.
    """
    changes.remember_results()
    pause = _LEAST_PAUSE
    for _ in range(2):  # once, another's write may fall into the call by chance
        clock.sleep(pause)
        changes = changes.only(lambda change: change.is_as_left())
        if not (changes and again):
            break
        changes.undo()
        started = clock.now()
        with contextlib.suppress(Exception):  # it shows again in the first repeat
            again()
        pause = min(max(pause, 2 * (clock.now() - started)), _LONGEST_PAUSE)
        absent = changes.alterations.only(lambda change: change.is_as_met())
        changes.redo()
        changes = changes.without(absent.places)
    return changes
