"""What the gate asks of a prepared case: a reading, a breakdown, or the time of a first call."""

import tempfile
from collections.abc import Callable
from dataclasses import replace

from ..calls.prepared import PreparedCase, Request
from ..errors import CaseError
from ..records.measurement import Measurement
from ..records.metrics import HostTime, Metrics, Observations
from ..records.origin import Origin
from ..records.readings import Reading
from ..stats import parameters as params
from ..units import significant
from .confirming_runs import CannotConfirm, Visit, Workers
from .workers.protocol import own_caches
from .workers.remote import RERUN_MARGIN


def take_reading(
    case: PreparedCase, max_time: float, is_enough: Callable[[Reading], bool] = lambda half: False
) -> Reading:
    """A few blocks, since more add little beside the process's offset. Half may be enough."""
    reading: Reading = ()
    spent = 0.0
    while len(reading) < params.BLOCKS and spent < params.SLOW_CASE_SECONDS:
        reading += (case.block(),)
        spent += reading[-1].elapsed
        if spent + reading[-1].elapsed > max_time:
            break
        if len(reading) == params.BLOCKS // 2 and is_enough(reading):
            break
    return reading


def with_breakdown(measurement: Measurement, case: PreparedCase) -> Measurement:
    if not measurement.is_timed:
        return measurement
    try:
        breakdown = case.breakdown()
    except CaseError:  # the verdict stands without it
        return measurement
    if not (measurement.breakdown and breakdown):
        return replace(measurement, breakdown=measurement.breakdown or breakdown)
    return replace(measurement, further_breakdowns=(*measurement.further_breakdowns, breakdown))


_COMPILING_SECONDS = 600  # the test's own run may have found everything in a cache


def with_first_call(measurement: Measurement, side: Workers, origin: Origin) -> Measurement:
    """The measurement with one more such time, until it has enough, or with why there is none."""
    if len(measurement.metrics(lambda each: each.first_call)) >= params.MEDIAN_PROCESSES:
        return measurement
    lack = origin.only_here
    try:
        if not lack:
            allowance = RERUN_MARGIN * measurement.description.first_call_seconds
            seconds = _first_call_seconds(side, origin, _COMPILING_SECONDS + allowance)
            metrics = Metrics(first_call=HostTime(significant(seconds * 1e6, 4)))
            return measurement.with_observations(Observations(metrics))
    except CannotConfirm as error:
        lack = str(error)
    return measurement.with_observations(Observations(obstacles={"first_call": lack}))


def _first_call_seconds(side: Workers, origin: Origin, allowance: float) -> float:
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
        cold = Workers(pool, lambda: recipe)
        try:
            with side.confirming():
                case = cold.open(
                    origin, Visit(0, allowance, (origin.name,)), Request(thorough=False)
                )
                return case.description.first_call_seconds
        finally:
            cold.finish_test()
            pool.release(recipe, 0, origin.ranks)
