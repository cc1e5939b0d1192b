"""What a case's speed depends on, apart from the machine."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

# Each is `name=value`. What follows a # in a value is a hash, which messages don't show.
Facts = tuple[str, ...]

CODE = "the code that it runs"


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """Tells whether two processes run the same case. Only facts that both have are compared.

    Which packages and libraries are loaded depends on the other tests in the run, and so one that
    is missing on either side is no change.
    """

    code: Facts = ()  # the Python that the call runs, the numbers that it reads, and its counts
    binaries: Facts = ()  # native libraries that belong to no package
    environment: Facts = ()  # versions and variables
    commit: str = ""  # in a baseline: the one that was checked out, if the tree had no changes
    recording: str = ""  # in a baseline: names the update that wrote it, so that git can find it

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-fA-F]*", self.commit + self.recording):
            raise ValueError("a commit and a recording must be hexadecimal")

    @property
    def knows_the_code(self) -> bool:
        return CODE in _by_name(self.code)

    def confirmed_by(self, other: "Fingerprint") -> "Fingerprint":
        """Without the facts that differ in another process, such as a time or a port."""
        return replace(
            self,
            code=agreed(self.code, other.code),
            binaries=agreed(self.binaries, other.binaries),
            environment=agreed(self.environment, other.environment),
        )


def facts_of(values: Mapping[str, object]) -> Facts:
    return tuple(sorted(f"{name}={value}" for name, value in values.items()))


def differences(before: Facts, now: Facts) -> dict[str, str]:
    """Each fact that has changed, by its name, in words such as `einops 0.7.0 -> 0.6.1`."""
    new_values = _by_name(now)
    changes = {}
    for name, old in _by_name(before).items():
        new = new_values.get(name, old)
        if new == old:
            continue
        old_text = old.partition("#")[0]
        new_text = new.partition("#")[0]
        changes[name] = name if old_text == new_text else f"{name} {old_text} -> {new_text}"
    return changes


def agreed(own: Facts, other: Facts) -> Facts:
    """Those that the others don't contradict."""
    changed = differences(own, other)
    return tuple(fact for fact in own if fact.partition("=")[0] not in changed)


def _by_name(facts: Iterable[str]) -> dict[str, str]:
    parts = (fact.partition("=") for fact in facts)
    return {name: value for name, _, value in parts}
