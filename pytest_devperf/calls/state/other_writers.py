"""Leaving alone what other threads or processes can reach, so that none of their writes is lost.

No trial could tell their writes from the call's for sure.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import CellType, FrameType, FunctionType

from ..tensors import is_plain
from .changes import Change, Changes, Write, place_of
from .holders import ClosureVariable, Globals
from .objects import is_entered
from .reach import Reach


def without_other_writers(changes: Changes, mapped: Mapping[int, int]) -> Changes:
    """`mapped` has the address of each object or storage that lies in shared memory."""
    if not changes:
        return changes
    threads = _OtherThreads()

    def is_only_ours(change: Change) -> bool:
        address = mapped.get(change.place[0])
        return not (threads.reach(change) or (address and _is_mapped_elsewhere(address)))

    return changes.only(is_only_ours)


def _is_mapped_elsewhere(address: int) -> bool:
    """Whether another process has the same memory open for writing. Only Linux tells."""
    if sys.platform != "linux":
        return False
    own = _shared_mappings(Path("/proc/self"))
    files = {file for addresses, file in own if address in addresses}
    others = (each for each in Path("/proc").glob("[0-9]*") if each.name != str(os.getpid()))
    return bool(files) and any(
        file in files for each in others for _, file in _shared_mappings(each)
    )


def _shared_mappings(process: Path) -> Iterator[tuple[range, tuple[bytes, bytes]]]:
    """The addresses of each, with its file's device and inode."""
    with contextlib.suppress(OSError):  # it has ended, or is another user's
        for line in (process / "maps").read_bytes().splitlines():
            span, rights, _, device, inode, *_ = line.split()
            if b"w" in rights and b"s" in rights:
                start, end = span.split(b"-")
                yield range(int(start, 16), int(end, 16)), (device, inode)


class _OtherThreads:
    """All that they can reach now."""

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
