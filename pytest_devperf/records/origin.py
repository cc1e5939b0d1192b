"""What identifies a case."""

from dataclasses import dataclass
from typing import Any

TARGET_PREFIX = "target-"  # of a target's device class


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
    ranks: int = 1  # the processes that run it
    only_here: str = ""  # why no other process may run the test, if none may
    problem: dict[str, Any] | None = None  # an operator that ranks can run without the test

    @property
    def target(self) -> str | None:
        is_one = self.device_class.startswith(TARGET_PREFIX)
        return self.device_class.removeprefix(TARGET_PREFIX) if is_one else None

    @property
    def key(self) -> str:
        """The name of the case's baseline."""
        return f"{self.test}::{self.name}" if self.name else self.test
