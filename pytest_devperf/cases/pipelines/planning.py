"""Which of a pipeline's steps must wait for which, and by what means."""

import collections
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

HOST = "host"

Hazard = Literal["read after write", "write after read", "write after write"]
Means = Literal["direct", "event", "sync"]


@dataclass(frozen=True)
class Access:
    """All that planning needs to know of a step."""

    name: str
    stream: str
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]


@dataclass(frozen=True)
class Dependency:
    """Two steps that use the same data, and how their order is kept."""

    earlier: int  # indices of steps
    later: int
    hazard: Hazard
    means: Means


@dataclass(frozen=True)
class PlannedStep:
    name: str
    stream: str
    waits_for: tuple[int, ...]  # the steps whose events it, or for a host step the host, waits for
    records_event: bool


@dataclass(frozen=True)
class Plan:
    """The events to record and wait for, so that the streams keep every dependency."""

    steps: tuple[PlannedStep, ...]
    dependencies: tuple[Dependency, ...]

    def __str__(self) -> str:
        return "\n".join(
            f"{index}: {step.name} on {step.stream}"
            + "".join(f", after {earlier}" for earlier in step.waits_for)
            for index, step in enumerate(self.steps)
        )


def plan(accesses: Sequence[Access]) -> Plan:
    dependencies = tuple(
        Dependency(earlier, later, hazard, _means(accesses[earlier].stream, accesses[later].stream))
        for earlier, later, hazard in dict.fromkeys(_hazards(accesses))
    )
    # A stream runs in order, so of its steps only the latest needs waiting for, and only once.
    needed: list[dict[str, int]] = [{} for _ in accesses]
    for dependency in dependencies:
        if dependency.means != "direct":
            latest = needed[dependency.later]
            stream = accesses[dependency.earlier].stream
            latest[stream] = max(latest.get(stream, -1), dependency.earlier)
    seen: dict[tuple[str, str], int] = {}
    waits = []
    for access, latest in zip(accesses, needed, strict=True):
        new = {other: i for other, i in latest.items() if i > seen.get((access.stream, other), -1)}
        seen |= {(access.stream, other): index for other, index in new.items()}
        waits.append(tuple(sorted(new.values())))
    awaited = {index for indices in waits for index in indices}
    steps = (PlannedStep(a.name, a.stream, waits[i], i in awaited) for i, a in enumerate(accesses))
    return Plan(tuple(steps), dependencies)


def _hazards(accesses: Sequence[Access]) -> Iterator[tuple[int, int, Hazard]]:
    writer: dict[Hashable, int] = {}
    readers: dict[Hashable, list[int]] = collections.defaultdict(list)  # since the last write
    for index, access in enumerate(accesses):
        yield from ((writer[x], index, "read after write") for x in access.reads if x in writer)
        for data in access.writes:
            yield from ((reader, index, "write after read") for reader in readers.pop(data, ()))
            if writer.get(data, index) != index:
                yield writer[data], index, "write after write"
            writer[data] = index
        for data in access.reads:
            if writer.get(data) != index:
                readers[data].append(index)


def _means(earlier: str, later: str) -> Means:
    if earlier in (later, HOST):  # a host step has ended before anything after it is launched
        return "direct"
    return "sync" if later == HOST else "event"
