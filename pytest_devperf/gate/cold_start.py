"""Timing a case's first call in a known state: a new process, with empty compiler caches."""

import tempfile
from dataclasses import replace

from ..calls.prepared import Request
from ..records.measurement import Measurement
from ..records.observation import OBSTACLE, Observation
from ..records.origin import Origin
from ..stats import parameters as params
from ..units import significant
from ..workers.caches import own_caches
from ..workers.remote import RERUN_MARGIN
from .fresh import CannotConfirm, FreshProcesses, Visit

_COMPILING_SECONDS = 600  # the test's own run may have found everything in a cache


def with_first_call(measurement: Measurement, side: FreshProcesses, origin: Origin) -> Measurement:
    """The measurement with one more such time, until it has enough, or with why there is none."""
    if len(measurement.observations("first_call")) >= params.TRIES:
        return measurement
    lack = origin.only_here
    try:
        if not lack:
            allowance = RERUN_MARGIN * measurement.description.first_call_seconds
            seconds = _first_call_seconds(side, origin, _COMPILING_SECONDS + allowance)
            return measurement.with_observations(
                {"first_call": Observation({"us": significant(seconds * 1e6, 4)})}
            )
    except CannotConfirm as error:
        lack = str(error)
    return measurement.with_observations({"first_call": Observation({}, {OBSTACLE: lack})})


def _first_call_seconds(side: FreshProcesses, origin: Origin, allowance: float) -> float:
    pool = side.pool
    side.require_intact()
    with tempfile.TemporaryDirectory(dir=pool.scratch, ignore_cleanup_errors=True) as folder:
        usual = side.recipe()
        empty = own_caches(folder, with_driver=True)
        recipe = replace(
            usual,
            label=f"{usual.label} with empty caches",
            environment={**usual.environment, **empty},
            start=replace(usual.start, variables=usual.start.variables | empty),
            forks=None,
        )
        cold = FreshProcesses(pool, lambda: recipe)
        try:
            with side.confirming():
                case = cold.open(
                    origin, Visit(0, allowance, (origin.name,)), Request(thorough=False)
                )
                return case.description.first_call_seconds
        finally:
            cold.finish_test()
            pool.release(recipe, 0, origin.ranks)
