"""How a race is run, and how it ended."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import InputError


@dataclass(frozen=True, kw_only=True)
class TuneSettings:
    """The limits of a race, for each candidate. Whichever is reached first ends that phase."""

    warmup_ms: float = 5
    warmup_iterations: int = 5
    tuning_ms: float = 200
    tuning_iterations: int = 100  # turns, each of a few timed batches
    check: bool = True  # compare each candidate's numbers with the first's
    tolerance: float | None = None  # relative; by default, a few roundings in the dtype
    rotating_bytes: int | None = None  # by default twice the cache; 0 for a warm cache
    flush_instruction_cache: bool = True  # where the device can
    allow: tuple[str, ...] = ()  # validators that may differ from a stored winner's

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            valid = value is None or (isinstance(value, int | float) and value >= 0)
            if not (valid or name == "allow"):
                raise InputError(f"TuneSettings: {name} must be a number from 0 up, got {value!r}")


@dataclass(frozen=True)
class Candidate:
    """How one candidate fared."""

    status: Literal["ok", "failed", "unsupported"]
    reason: str = ""  # why it lost
    seconds: float | None = None
    turns: int = 0


@dataclass(frozen=True)
class Tuning:
    """What `devperf.tune` returns."""

    winner: str  # the candidate's key
    candidates: dict[str, Candidate]
    previous: str | None = None  # the stored winner
    value: Any = None  # what the winner returned for the test's own arguments
