"""Which reads of made-up values may have steered a call."""

import dis
import functools
import sys
from types import CodeType, FrameType

from ..calls.frames import Line, current_line, is_users

_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])


class MadeUpReads:
    """All may have, but for one that nothing follows but straight code, as in `return x.item()`."""

    def __init__(self) -> None:
        self.steering: dict[Line, None] = {}
        self._last: list[Line] = []
        self._outside: FrameType | None = None

    def start(self, caller: FrameType | None) -> None:
        self._outside = caller

    def stop(self) -> None:
        self._outside = None

    def note_read(self) -> None:
        self._last.append(current_line())
        frame: FrameType | None = sys._getframe()
        while frame and frame is not self._outside:
            if is_users(frame.f_code.co_filename) and _last_jump(frame.f_code) > frame.f_lasti:
                self.note_more_work()
            frame = frame.f_back

    def note_more_work(self) -> None:
        if self._last:
            self.steering |= dict.fromkeys(self._last)
            self._last.clear()


@functools.cache
def _last_jump(code: CodeType) -> int:
    jumps = (each.offset for each in dis.get_instructions(code) if each.opcode in _JUMPS)
    return max(jumps, default=-1)
