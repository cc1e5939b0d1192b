"""Who is ahead in a race, and who is clearly out of it."""

import math
import statistics
from collections.abc import Mapping, Sequence

_FIRST_LOOK_TURNS = 4
_ERRORS = 3.5  # that a gap must span: there are many candidates, and a look after every round
_LEAST_SCATTER = 0.01
_TIE = 0.01  # a smaller gap isn't worth more turns
_MAD_TO_SD, _MEDIAN_PENALTY = 1.4826, 1.25


class Standings:
    """Of candidates that have taken the same rounds. Only times within one round are compared."""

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
        # A few turns tell little about one candidate's scatter, so it is at least the field's.
        others = [_scatter(d) for name, d in self._differences.items() if name != self.leader]
        self._field_scatter = max(statistics.median(others or [0]), _LEAST_SCATTER)

    def gap(self, name: str) -> float:
        """How much slower than the leader it is, as a logarithm."""
        return statistics.median(self._differences[name])

    def margin(self, name: str) -> float:
        scatter = max(_scatter(self._differences[name]), self._field_scatter)
        return _ERRORS * _MEDIAN_PENALTY * scatter / math.sqrt(self._rounds)

    def losers(self) -> list[str]:
        if self._rounds < _FIRST_LOOK_TURNS:
            return []
        return [name for name in self._logs if self.gap(name) > self.margin(name) + _TIE]

    def is_a_tie(self) -> bool:
        return self._rounds >= _FIRST_LOOK_TURNS and all(
            self.gap(name) + self.margin(name) < 3 * _TIE for name in self._logs
        )


def _less(values: Sequence[float], others: Sequence[float]) -> list[float]:
    return [value - other for value, other in zip(values, others, strict=True)]


def _scatter(values: Sequence[float]) -> float:
    middle = statistics.median(values)
    return _MAD_TO_SD * statistics.median(abs(value - middle) for value in values)
