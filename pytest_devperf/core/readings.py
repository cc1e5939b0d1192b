"""Samples, in blocks, by process."""

import itertools
import math
import statistics
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Block:
    """Some tens of milliseconds of sampling on one core."""

    samples: tuple[float, ...]  # seconds per call
    probes: dict[str, float]  # seconds per probe, timed between the samples
    elapsed: float  # the seconds that all this took
    serial: float | None = None  # for a pipeline: seconds with its steps run in series

    def __post_init__(self) -> None:
        times = (*self.samples, *self.probes.values())
        if not (self.samples and min(times) > 0 and sum(times) < 1e12):
            raise ValueError("a block needs samples, and its times must be above zero and finite")

    @property
    def seconds(self) -> float:
        return trimmed_mean(self.samples)


def trimmed_mean(times: Sequence[float]) -> float:
    """The geometric mean, without the slowest fifth.

    A median won't do: on a machine that flips between two speeds, the case's median and the
    probes' may land on different sides.
    """
    kept = sorted(times)[: len(times) - round(len(times) / 5)]
    return math.exp(sum(map(math.log, kept)) / len(kept))


Reading = tuple[Block, ...]  # all from one process


def speedup_of(readings: Iterable[Reading]) -> float | None:
    """How many times faster a pipeline is overlapped than in series."""
    ratios = [block.serial / block.seconds for r in readings for block in r if block.serial]
    return statistics.median(ratios) if ratios else None


class PackedReadings(Sequence[Reading]):
    """As one array, which takes an eighth of the memory. A large run keeps millions of blocks."""

    __slots__ = ("_counts", "_numbers", "probes")

    def __init__(self, readings: Iterable[Reading]) -> None:
        readings = tuple(readings)
        blocks = list(itertools.chain.from_iterable(readings))
        if not (blocks and all(readings)) or any(
            block.probes.keys() != blocks[0].probes.keys() for block in blocks
        ):
            raise ValueError("it needs readings, each of blocks that have the same probes")
        self.probes = tuple(sorted(blocks[0].probes))
        self._counts = tuple(tuple(len(block.samples) for block in each) for each in readings)
        numbers: list[float] = []
        for block in blocks:
            numbers += block.samples
            numbers += map(block.probes.__getitem__, self.probes)
            numbers += block.elapsed, block.serial or 0
        self._numbers = array("d", numbers)

    def _slices(self) -> Iterator[list[tuple[list[float], list[float]]]]:
        """For each process and each of its blocks, the samples and the numbers after them."""
        numbers, start, others = self._numbers.tolist(), 0, len(self.probes) + 2
        for counts in self._counts:
            blocks = []
            for count in counts:
                middle = start + count
                blocks.append((numbers[start:middle], numbers[middle : middle + others]))
                start = middle + others
            yield blocks

    def samples_by_process(self) -> list[list[float]]:
        return [[s for samples, _ in blocks for s in samples] for blocks in self._slices()]

    def __iter__(self) -> Iterator[Reading]:
        for blocks in self._slices():
            yield tuple(
                Block(
                    tuple(samples),
                    dict(zip(self.probes, probes, strict=True)),
                    elapsed,
                    serial or None,
                )
                for samples, (*probes, elapsed, serial) in blocks
            )

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __len__(self) -> int:
        return len(self._counts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))
