"""How a case's time follows the state of the machine.

In logarithms, a block's time is a level plus a weighted sum of its probes. The weights say how
far the case leans on each part of the machine. They are learnt by Bayesian regression, so that
along with them we know which states of the machine they can be trusted in.

Every array's first axis is the case: the arithmetic for one costs less than the calls to numpy.
Points are by case, then by block; each is a time and its probes.
"""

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
    scatter: Array | None = None  # of one block around the fit, if there were enough to tell

    @staticmethod
    def unknown(cases: int, probes: int) -> "Response":
        precision = np.eye(probes) / _WEIGHT_SD**2 + 1 / _TOTAL_SD**2
        weights = np.full((cases, probes), 1 / max(probes, 1))
        return Response(weights, np.tile(precision, (cases, 1, 1)))

    def learnt_from(self, points: Array) -> "Response":
        """Only differences among the points count, so a uniform slowdown teaches it nothing."""
        if points.shape[1] < 4:
            return self
        # A case that holds still while the probes move, like a wait, is found from this start.
        still = _spread(points[..., 0])[1] < _spread(self.corrected(points))[1]
        response = Response(self.weights * ~still, self.precision)
        prior = self.precision @ self.weights[..., None]
        for step in range(5):  # blocks far from the fit get less and less say
            levels = response.corrected(points)
            median, scatter = _spread(levels)
            if step < 2:  # or the few blocks from another state would pass for strays
                scatter = np.maximum(scatter, levels.std(axis=1, keepdims=True))
            say = 1 / (1 + ((levels - median) / (2 * scatter)) ** 2)
            centred = points - (say / say.sum(axis=1, keepdims=True))[:, None] @ points
            trust = say / (scatter * _DEPENDENCE) ** 2
            products = (centred.swapaxes(1, 2) * trust[:, None]) @ centred
            precision = self.precision + products[:, 1:, 1:]
            weights = np.linalg.solve(precision, prior + products[:, 1:, :1])[..., 0]
            response = Response(np.asarray(weights, np.float64), precision, scatter)
        return response

    def correction(self, shifts: Array) -> Array:
        """For each row of shifts in the probes, how much slower it makes the case."""
        return (shifts @ self.weights[..., None])[..., 0]

    def corrected(self, points: Array) -> Array:
        return points[..., 0] - self.correction(points[..., 1:])

    def doubt(self, shifts: Array) -> Array:
        """For each row of shifts, the variance of its correction."""
        columns = shifts.swapaxes(1, 2)
        return np.asarray((np.linalg.solve(self.precision, columns) * columns).sum(axis=1))


def centres(values: Array, say: Array, scatter: Array, processes: list[slice]) -> list[list[float]]:
    """Each process's weighted mean. No value counts as over two scatters from the median."""
    cases, means = np.arange(len(values))[:, None], []
    for rows in processes:
        order = values[:, rows].argsort(axis=1)
        own, weights = values[:, rows][cases, order], say[:, rows][cases, order]
        running = weights.cumsum(axis=1)
        median = own[cases, (running < running[:, -1:] / 2).sum(axis=1, keepdims=True)]
        reach = 2 * np.maximum(scatter, _spread(own)[1])
        means.append((own.clip(median - reach, median + reach) * weights).sum(1) / running[:, -1])
    return list(np.transpose(means).tolist())


def _spread(values: Array) -> tuple[Array, Array]:
    """Each row's median and scatter, as columns."""
    median = _median(values)
    return median, _MAD_TO_SD * _median(np.abs(values - median)) + _LEAST_SCATTER


def _median(values: Array) -> Array:
    ordered, middle = np.sort(values), values.shape[1] // 2  # np.median is slow for one case
    return (ordered[:, middle, None] + ordered[:, -1 - middle, None]) / 2
