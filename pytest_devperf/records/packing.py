"""Readings in the form in which results keep them and records store them."""

import functools
import itertools
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .readings import Block, Reading, kept_by_trimming, speedup_of

_PER_SECOND = 1e12
_LONGER_THAN_ANY = 1e30


class PackedReadings(Sequence[Reading]):
    """A case's readings as one array of picoseconds.

    A large run keeps millions of blocks, which as objects would take eight times the memory.
    """

    __slots__ = ("_counts", "_numbers", "probes")

    def __init__(self, readings: Iterable[Reading]) -> None:
        readings = tuple(readings)
        probes = [reading[0].probes for reading in readings]
        names = sorted(set(probes[0]).intersection(*probes)) if probes else []
        self._fill(names, [[_in_picoseconds(block, names) for block in r] for r in readings])

    @classmethod
    def decoded(cls, data: Any) -> "PackedReadings":
        packed = cls.__new__(cls)
        try:
            packed._fill(data["probes"], data["picoseconds"])
        except (TypeError, KeyError, OverflowError):
            raise ValueError("expected the probes' names, and blocks of picoseconds") from None
        return packed

    def _fill(self, probes: list[str], processes: list[list[dict[str, Any]]]) -> None:
        self.probes = tuple(map(sys.intern, probes))
        self._counts = tuple(tuple(len(block["samples"]) for block in p) for p in processes)
        numbers = array("q")
        self._numbers = numbers
        for block in itertools.chain.from_iterable(processes):
            times = block["samples"] + block["probes"]
            if not block["samples"] or len(block["probes"]) != len(probes) or min(times) <= 0:
                raise ValueError("a block needs samples and every probe, all above zero")
            numbers.fromlist([*times, block["elapsed"], block.get("serial", 0)])
        if not all(processes) or len(set(probes)) < len(probes):
            raise ValueError("each process needs a block, and each probe its own name")

    def encoded(self) -> dict[str, Any]:
        numbers = self._numbers.tolist()
        count = len(self.probes)
        processes = []
        for spans in self._layout.spans if numbers else ():
            blocks: list[dict[str, Any]] = []
            processes.append(blocks)
            for start, end in spans:
                after = end + count
                elapsed, serial = numbers[after : after + 2]
                block = {"samples": numbers[start:end], "probes": numbers[end:after]}
                blocks.append(block | {"elapsed": elapsed} | ({"serial": serial} if serial else {}))
        return {"probes": list(self.probes), "picoseconds": processes}

    def samples_by_process(self) -> list[npt.NDArray[np.float64]]:
        seconds = self._seconds()
        return [seconds[places] for places in self._layout.samples]

    def points(self, probes: Sequence[str]) -> npt.NDArray[np.float64]:
        """A row for each block: the logarithm of its seconds, then those of these probes."""
        layout = self._layout
        seconds = self._seconds()
        samples = seconds[layout.blocks]
        samples[layout.padding] = _LONGER_THAN_ANY
        samples.sort()
        columns = np.array([-1, *map(self.probes.index, probes)])  # the first is replaced
        points: npt.NDArray[np.float64] = np.log(seconds[layout.ends + columns])
        points[:, 0] = (np.log(samples) * layout.shares).sum(axis=1)
        return points

    @property
    def shape(self) -> tuple[tuple[str, ...], tuple[int, ...]]:
        """Its probes, and each process's number of blocks."""
        return self.probes, tuple(map(len, self._counts))

    @property
    def processes(self) -> list[slice]:
        """Each process's rows among the points."""
        ends = itertools.accumulate(map(len, self._counts), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @property
    def speedup(self) -> float | None:
        return speedup_of(self) if self._has_serial_times else None

    @property
    def speedups(self) -> list[float]:
        """One for each process, if the case is a pipeline."""
        readings = self if self._has_serial_times else ()
        return list(filter(None, (speedup_of([reading]) for reading in readings)))

    @property
    def _has_serial_times(self) -> bool:
        return any(self._numbers[-1:])  # a block's last number

    def _seconds(self) -> npt.NDArray[np.float64]:
        return np.frombuffer(self._numbers, np.int64) / _PER_SECOND

    @property
    def _layout(self) -> "_Layout":
        return _layout_of(self._counts, len(self.probes))

    def __iter__(self) -> Iterator[Reading]:
        for blocks in self.encoded()["picoseconds"]:
            yield tuple(_in_seconds(block, self.probes) for block in blocks)

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __len__(self) -> int:
        return len(self._counts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PackedReadings) and self.encoded() == other.encoded()

    def __repr__(self) -> str:
        return repr(tuple(self))


class _Layout:
    """Indices into the array. A block is its samples, its probes, `elapsed` and `serial`."""

    def __init__(self, counts: tuple[tuple[int, ...], ...], probes: int) -> None:
        sizes = np.array([*itertools.chain.from_iterable(counts)])[:, None]
        self.ends = (sizes + probes + 2).cumsum(axis=0) - probes - 2  # of each block's samples
        spans = zip((self.ends - sizes).ravel().tolist(), self.ends.ravel().tolist(), strict=True)
        self.spans = [list(itertools.islice(spans, len(process))) for process in counts]
        self.samples = [np.array([i for span in own for i in range(*span)]) for own in self.spans]
        # A row for each block, as long as the longest.
        columns = np.arange(sizes.max())
        kept = np.vectorize(kept_by_trimming)(sizes)
        self.padding = columns >= sizes
        self.blocks = self.ends - sizes + np.where(self.padding, 0, columns)
        # The weights that give a sorted row's trimmed mean.
        self.shares = np.where(columns < kept, 1 / kept, 0)


_layout_of = functools.lru_cache(256)(_Layout)  # most cases share one of a few layouts


def _in_picoseconds(block: Block, probes: list[str]) -> dict[str, Any]:
    return {
        "samples": [round(seconds * _PER_SECOND) for seconds in block.samples],
        "probes": [round(block.probes[name] * _PER_SECOND) for name in probes],
        "elapsed": round(block.elapsed * _PER_SECOND),
        "serial": round((block.serial or 0) * _PER_SECOND),
    }


def _in_seconds(block: dict[str, Any], names: Sequence[str]) -> Block:
    samples, probes = ([time / _PER_SECOND for time in block[key]] for key in ("samples", "probes"))
    elapsed, serial = (block.get(key, 0) / _PER_SECOND for key in ("elapsed", "serial"))
    return Block(tuple(samples), dict(zip(names, probes, strict=True)), elapsed, serial or None)
