"""Fitting some of a model's constants to samples, and scoring it."""

import dataclasses

import numpy as np

from pytest_devperf.prediction.constants import Model

PULL = 0.15  # towards the starting values, so that a constant which the data don't show stays
ROUNDS = 12
STEP = 0.01
USUAL_ERROR = 0.1  # beyond it, a sample's weight falls
NO_SHARES = "_us", "_per_ns", "_gbps", "small_tile", "prologue", "ramp", "clock"
# A consumer's card runs above its data sheet's clock, and cuDNN has quicker ways than a product.
MOST = {"cache_gain": 0.8, "product_half": 1.1, "convolution": 1.3}


def log_errors(samples, model):
    return np.log([each.predicted_us(model) / each.real_us for each in samples])


def fitted(model, names, samples):
    """By reweighted Gauss-Newton steps on the logarithms."""
    start = np.log([getattr(model.constants, name) for name in names])
    most = np.log([np.inf if name.endswith(NO_SHARES) else MOST.get(name, 1) for name in names])

    def errors_at(point):
        values = dict(zip(names, np.exp(point).tolist(), strict=True))
        return log_errors(
            samples, Model(model.target, dataclasses.replace(model.constants, **values))
        )

    point = start
    pull = PULL * np.eye(len(names))
    for _ in range(ROUNDS):
        errors = errors_at(point)
        slopes = np.array(
            [(errors_at(point + STEP * axis) - errors) / STEP for axis in np.eye(len(names))]
        ).T
        weights = (1 + (errors / USUAL_ERROR) ** 2) ** -0.25
        system = np.vstack([slopes * weights[:, None], pull])
        wanted = np.concatenate([-errors * weights, pull @ (start - point)])
        step = np.clip(np.linalg.lstsq(system, wanted)[0], -0.4, 0.4)
        point = np.minimum(point + step, most)
        if np.abs(step).max() < STEP:
            break
    return {name: float(f"{value:.3g}") for name, value in zip(names, np.exp(point), strict=True)}


def score(samples, model):
    return error_line(np.exp(log_errors(samples, model)))


def error_line(ratios):
    """Of predicted times over real ones."""
    median, most = np.quantile(np.abs(np.array(ratios) - 1), [0.5, 0.9])
    errors = f"median error {median:.1%}, nine in ten within {most:.0%}"
    return f"{len(ratios)} kept out: {errors}, median ratio {np.median(ratios):.2f}"
