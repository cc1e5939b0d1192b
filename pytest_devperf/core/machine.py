"""How a case's time follows the state of the machine.

In logarithms, a block's time is a level plus a weighted sum of its probes. The weights say how
far the case leans on each part of the machine. They are learnt by Bayesian regression, so that
along with them we know which states of the machine they can be trusted in.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from .readings import Reading

Array = npt.NDArray[np.float64]

# Before any evidence: each weight is anything from 0 to 1, and together they make about 1.
_WEIGHT_SD, _TOTAL_SD = 0.4, 0.25
_DEPENDENCE = 2.0  # neighbouring blocks share their luck, so each is worth less than it seems
_LEAST_SCATTER = 3e-4
_MAD_TO_SD = 1.4826


def points_of(reading: Reading, probes: Sequence[str]) -> Array:
    """One row for each block: the logarithm of its time, then those of its probes."""
    rows = [[block.seconds, *(block.probes[name] for name in probes)] for block in reading]
    return np.asarray(np.log(rows))


@dataclass(frozen=True)
class Response:
    weights: Array
    precision: Array  # the inverse of the weights' covariance
    scatter: float = 0.0  # of one block around the fit

    @staticmethod
    def unknown(probes: int) -> "Response":
        precision = np.eye(probes) / _WEIGHT_SD**2 + 1 / _TOTAL_SD**2
        return Response(np.full(probes, 1 / max(probes, 1)), precision)

    def learnt_from(self, points: Array) -> "Response":
        """Only differences among the points count, so a uniform slowdown teaches it nothing."""
        weights, precision, scatter = self.weights, self.precision, 0.0
        if len(points) < 4:
            return Response(weights, precision)
        # A case that holds still while the probes move, like a wait, is found from this start.
        if _scatter(points[:, 0]) < _scatter(self.corrected(points)):
            weights = np.zeros_like(weights)
        for _ in range(4):  # blocks far from the fit get less and less say
            levels = points[:, 0] - points[:, 1:] @ weights
            scatter = _scatter(levels)
            say = 1 / (1 + ((levels - _median(levels)) / (2 * scatter)) ** 2)
            centred = points - say @ points / say.sum()
            scaled = centred * (np.sqrt(say) / (scatter * _DEPENDENCE))[:, None]
            precision = self.precision + scaled[:, 1:].T @ scaled[:, 1:]
            target = self.precision @ self.weights + scaled[:, 1:].T @ scaled[:, 0]
            weights = np.asarray(np.linalg.solve(precision, target), dtype=np.float64)
        return Response(weights, precision, scatter)

    def corrected(self, points: Array) -> Array:
        return points[:, 0] - points[:, 1:] @ self.weights

    def doubt(self, shifts: Array) -> Array:
        """For each row of shifts in the probes, the variance of the correction for it."""
        return np.asarray((np.linalg.solve(self.precision, shifts.T).T * shifts).sum(axis=1))


def centre(values: Array, say: Array, scatter: float) -> float:
    """A weighted mean in which no value counts as further than two scatters from the median."""
    order = np.argsort(values)
    median = values[order][np.searchsorted(np.cumsum(say[order]), say.sum() / 2)]
    reach = 2 * max(scatter, _scatter(values))
    return float(say @ np.clip(values, median - reach, median + reach) / say.sum())


def _scatter(values: Array) -> float:
    return _MAD_TO_SD * _median(np.abs(values - _median(values))) + _LEAST_SCATTER


def _median(values: Array) -> float:
    return float(statistics.median(values.tolist()))  # of so few, numpy's takes ten times as long
