"""What settles a case that has a stored baseline."""

from dataclasses import dataclass
from typing import Literal

from .packing import PackedReadings


@dataclass(frozen=True)
class Confirmation:
    """A stored time can't tell slower code from a slower machine, so it seldom decides alone.

    `old code`: the case takes turns with the code that its baseline was recorded from.
    `same code`: it is that code, in the same environment, so any change is the machine's.
    `baseline`: neither of those holds, and the stored time decides after all.
    """

    by: Literal["old code", "same code", "baseline"]
    commit: str = ""  # of the old code
    old_turns: PackedReadings | None = None  # a reading for each pair of processes so far
    new_turns: PackedReadings | None = None
    cause: str = ""  # why the baseline decides
    cure: str = ""  # and what would change that
    may_be_outside: bool = False  # that cause may be a change outside the tree

    def __post_init__(self) -> None:
        if len(self.old_turns or ()) != len(self.new_turns or ()):
            raise ValueError("both sides need the same number of turns")

    @property
    def awaits_turns(self) -> bool:
        return self.by == "old code" and not self.new_turns
