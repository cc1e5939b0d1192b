"""What identifies a case."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Origin:
    """Where a case comes from, and how to run it again."""

    test: str  # independent of the working directory, the device and the workload's file
    name: str | None  # tells one test's cases apart
    device: str
    device_class: str
    backend: str
    device_name: str
    selector: tuple[str, ...] = ()  # pytest arguments that select the test
    ranks: int = 1
    only_here: str = ""  # why no other process may run the test, if none may
    problem: dict[str, Any] | None = None  # an operator that ranks can run without the test

    @property
    def key(self) -> str:
        """The name of the case's baseline."""
        return f"{self.test}::{self.name}" if self.name else self.test
