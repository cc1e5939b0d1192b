"""How a case's time follows the state of the machine: log t = level + w · log p + noise.

The weights w come from Bayesian linear regression, solved by iteratively reweighted least squares.
An update starts from the prior below and stores the posterior, which is each later run's prior.
With y = log t, x = log p, and x̃ for x centred:

    prior   mean 1/k for each of k probes, precision P₀ = I/WEIGHT_SD² + 11ᵀ/WEIGHT_SUM_SD²
    s       the robust SD of y - w·x, and r is that less its median
    c[i]    1 / (1 + (r[i] / (CAUCHY_SCALE s))²)
    P       P₀ + Σ c[i] x̃[i] x̃[i]ᵀ / (AUTOCORRELATION s)²
    v(x)    xᵀP⁻¹x + (NONLINEARITY Σ|w x|)², the variance of the correction w·x

Every array's first axis is the case, because numpy's overhead for one case would exceed the
arithmetic. `points` is indexed by case, then by block, and holds log t followed by log p.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from . import parameters as params
from .spread import Array, median_and_sd

COLLECTIVE_PROBE = "collective "  # how the name of a reference collective starts
COPIES_PROBE = "copies"  # it reads so many bytes of the memory that the inputs rotate through
COPIES_PROBE_BYTES = 2 << 20


def fitted_probes(measured: Sequence[str]) -> Sequence[str]:
    """Beside a reference collective, the host's probes only add noise."""
    if any(name.startswith(COLLECTIVE_PROBE) for name in measured):
        return [name for name in measured if name.startswith((COLLECTIVE_PROBE, "exchange"))]
    return sorted(measured, key=lambda name: name == COPIES_PROBE)  # last, so that it can be cut


@dataclass(frozen=True)
class ProbeModel:
    """A normal distribution over the weights w, which also tells how certain a correction is."""

    weights: Array
    precision: Array  # the inverse of the weights' covariance
    block_sd: Array  # of the residuals; 0 until there are enough blocks to tell

    @staticmethod
    def unfitted(weights: Array, precision: Array) -> "ProbeModel":
        return ProbeModel(weights, precision, np.zeros((len(weights), 1)))

    @staticmethod
    def prior(cases: int, probes: int, streaming: Array | None = None) -> "ProbeModel":
        """`streaming` is the share of each case's time that the last probe stands for."""
        weights = np.full((cases, probes), 1 / max(probes, 1))
        sds = np.full((cases, probes), params.WEIGHT_SD)
        if streaming is not None:
            weights[:] = (1 - streaming[:, None]) / (probes - 1)
            weights[:, -1] = streaming
            sds[:, -1] *= streaming
        precision = np.eye(probes) / sds[:, None] ** 2 + 1 / params.WEIGHT_SUM_SD**2
        return ProbeModel.unfitted(weights, precision)

    def posterior(self, points: Array) -> "ProbeModel":
        """Bayesian linear regression, by iteratively reweighted least squares with Cauchy weights.

        The points are centred first, so slower code moves the level and never the weights.
        """
        if points.shape[1] < params.BLOCKS:
            return self
        # A case that ignores the probes, such as a sleep, converges only from zero weights.
        steady = median_and_sd(points[..., 0])[1] < median_and_sd(self.levels(points))[1]
        model = ProbeModel.unfitted(np.where(steady, 0, self.weights), self.precision)
        prior = self.precision @ self.weights[..., None]
        for step in range(params.FIT_STEPS):
            levels = model.levels(points)
            median, sd = median_and_sd(levels)
            if step < params.FIT_STEPS // 2:  # the plain SD keeps a rare state in the fit
                sd = np.maximum(sd, levels.std(axis=1, keepdims=True))
            cauchy = 1 / (1 + ((levels - median) / (params.CAUCHY_SCALE * sd)) ** 2)
            centred = points - (cauchy / cauchy.sum(axis=1, keepdims=True))[:, None] @ points
            block_precision = cauchy / (sd * params.AUTOCORRELATION) ** 2
            products = (centred.swapaxes(1, 2) * block_precision[:, None]) @ centred
            precision = self.precision + products[:, 1:, 1:]
            weights = np.linalg.solve(precision, prior + products[:, 1:, :1])[..., 0]
            model = ProbeModel(np.asarray(weights, np.float64), precision, sd)
        return model

    def correction(self, shifts: Array) -> Array:
        """w · x for each row x of shifts in the probes: how much slower it makes the case."""
        return (shifts @ self.weights[..., None])[..., 0]

    def levels(self, points: Array) -> Array:
        return points[..., 0] - self.correction(points[..., 1:])

    def correction_variance(self, shifts: Array) -> Array:
        """xᵀ P⁻¹ x for the weights' uncertainty, plus a term for the model's nonlinearity."""
        columns = shifts.swapaxes(1, 2)
        of_weights = (np.linalg.solve(self.precision, columns) * columns).sum(axis=1)
        size = (np.abs(shifts) @ np.abs(self.weights)[..., None])[..., 0]
        return np.asarray(of_weights + (params.NONLINEARITY * size) ** 2)
