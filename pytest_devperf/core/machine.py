"""How a case's time follows the state of the machine.

In logarithms, a block's time is a level plus a weighted sum of its probes. The weights say how
far the case leans on each part of the machine. They are learnt by Bayesian regression, so that
along with them we know which states of the machine they can be trusted in.
"""

import bisect
import itertools
import statistics
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[np.float64]

# Before any evidence: each weight is anything from 0 to 1, and together they make about 1.
_WEIGHT_SD, _TOTAL_SD = 0.4, 0.25
_DEPENDENCE = 2.0  # neighbouring blocks share their luck, so each is worth less than it seems
_LEAST_SCATTER = 3e-4
_MAD_TO_SD = 1.4826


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
        times, probes = points[:, 0], points[:, 1:]
        if _median_and_scatter(times)[1] < _median_and_scatter(self.corrected(points))[1]:
            weights = np.zeros_like(weights)
        prior = self.precision @ self.weights
        for _ in range(4):  # blocks far from the fit get less and less say
            levels = times - probes @ weights
            median, scatter = _median_and_scatter(levels)
            say = 1 / (1 + ((levels - median) / (2 * scatter)) ** 2)
            centred = points - say @ points / say.sum()
            products = centred.T * (say / (scatter * _DEPENDENCE) ** 2) @ centred
            precision = self.precision + products[1:, 1:]
            weights = np.asarray(np.linalg.solve(precision, prior + products[1:, 0]), np.float64)
        return Response(weights, precision, scatter)

    def corrected(self, points: Array) -> Array:
        return points[:, 0] - points[:, 1:] @ self.weights

    def doubt(self, shifts: Array) -> Array:
        """For each row of shifts in the probes, the variance of the correction for it."""
        return np.asarray((np.linalg.solve(self.precision, shifts.T).T * shifts).sum(axis=1))


def centre(values: Array, say: Array, scatter: float) -> float:
    """A weighted mean in which no value counts as further than two scatters from the median."""
    pairs = sorted(zip(values.tolist(), say.tolist(), strict=True))
    running = list(itertools.accumulate(weight for _, weight in pairs))
    median = pairs[bisect.bisect_left(running, running[-1] / 2)][0]
    reach = 2 * max(scatter, _median_and_scatter(values)[1])
    low, high = median - reach, median + reach
    return float(sum(min(max(value, low), high) * weight for value, weight in pairs) / running[-1])


def _median_and_scatter(values: Array) -> tuple[float, float]:
    plain = values.tolist()  # of so few, numpy's median takes ten times as long
    median = statistics.median(plain)
    deviation = statistics.median([abs(value - median) for value in plain])
    return median, _MAD_TO_SD * deviation + _LEAST_SCATTER
