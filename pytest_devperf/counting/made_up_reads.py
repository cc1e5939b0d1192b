"""Which reads of made-up values may have steered a call."""

import dis
import functools
import sys
from types import CodeType, FrameType

from ..calls.frames import current_line, is_projects, is_users
from ..records.source import Line
from .branches import deciding_line

_JUMPS = frozenset([*dis.hasjrel, *dis.hasjabs])


class MadeUpReads:
    """A read may steer the call unless it comes last, as in `return x.item()`."""

    def __init__(self) -> None:
        self.steering: dict[Line, None] = {}
        self.deciding: dict[Line, None] = {}  # where a guess decides how much work there is
        self._last: list[Line] = []
        self._outside: FrameType | None = None

    def start(self, caller: FrameType | None) -> None:
        self._outside = caller

    def stop(self) -> None:
        self._outside = None

    def note_read(self, is_guessed: bool) -> None:
        self._last.append(current_line())
        frame: FrameType | None = sys._getframe()
        while frame and frame is not self._outside:
            code = frame.f_code
            if is_users(code.co_filename) and _last_jump(code) > frame.f_lasti:
                self.note_more_work()
            is_a_check = code.co_name.lstrip("_").startswith("assert")
            if is_guessed and is_projects(code.co_filename) and not is_a_check:
                number = deciding_line(code, frame.f_lasti, frame.f_lineno)
                if number:
                    self.deciding[Line(code.co_filename, number)] = None
            frame = frame.f_back

    def note_guessed_size(self) -> None:
        self.deciding[current_line()] = None

    def note_more_work(self) -> None:
        if self._last:
            self.steering |= dict.fromkeys(self._last)
            self._last.clear()


@functools.cache
def _last_jump(code: CodeType) -> int:
    jumps = (each.offset for each in dis.get_instructions(code) if each.opcode in _JUMPS)
    return max(jumps, default=-1)
