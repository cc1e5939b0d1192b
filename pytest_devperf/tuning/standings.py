"""Who is ahead in a race, and who is clearly out of it."""

import math
import statistics
from collections.abc import Mapping, Sequence

from ..stats import parameters as params
from ..stats.spread import MEDIAN_SE, mad_sd


class Standings:
    """Ranks candidates that have taken the same rounds, by comparing times within each round."""

    def __init__(self, times: Mapping[str, Sequence[float]]) -> None:
        self._logs = {name: [math.log(t) for t in turns] for name, turns in times.items()}
        rounds = [statistics.mean(column) for column in zip(*self._logs.values(), strict=True)]
        self._rounds = len(rounds)
        self.leader = min(
            self._logs, key=lambda name: statistics.median(_less(self._logs[name], rounds))
        )
        self._differences = {
            name: _less(logs, self._logs[self.leader]) for name, logs in self._logs.items()
        }
        # A few turns tell little about one candidate's SD, so the median of all is its minimum.
        others = [_sd(d) for name, d in self._differences.items() if name != self.leader]
        self._min_sd = max(statistics.median(others or [0]), params.RACE_TIE)

    def gap(self, name: str) -> float:
        """How much slower than the leader it is, as a logarithm."""
        return statistics.median(self._differences[name])

    def margin(self, name: str) -> float:
        sd = max(_sd(self._differences[name]), self._min_sd)
        return params.RACE_Z * MEDIAN_SE * sd / math.sqrt(self._rounds)

    def losers(self) -> list[str]:
        if self._rounds < params.BLOCKS:
            return []
        return [name for name in self._logs if self.gap(name) > self.margin(name) + params.RACE_TIE]

    def is_a_tie(self) -> bool:
        return self._rounds >= params.BLOCKS and all(
            self.gap(name) + self.margin(name) < params.RACE_TIE_RANGE for name in self._logs
        )


def _less(values: Sequence[float], others: Sequence[float]) -> list[float]:
    return [value - other for value, other in zip(values, others, strict=True)]


def _sd(values: Sequence[float]) -> float:
    return mad_sd(values, statistics.median(values))
