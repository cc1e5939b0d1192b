"""Timing a case's first call in a known state: a new process, with empty compiler caches."""

import tempfile
from dataclasses import replace

from ..errors import CaseError
from ..measure.prepared import Request
from ..records.measurement import Measurement
from ..records.observation import OBSTACLE, Observation
from ..records.result import Origin
from ..stats import parameters as params
from ..units import significant
from ..workers.caches import own_caches
from ..workers.remote import RERUN_MARGIN, CaseAbsent, RemoteTest
from .fresh import FreshProcesses

_COMPILING_SECONDS = 600  # the test's own run may have found everything in a cache


def with_first_call(measurement: Measurement, side: FreshProcesses, origin: Origin) -> Measurement:
    """The measurement with one more such time, until it has enough, or with why there is none."""
    if len(measurement.observations("first_call")) >= params.BEST_OF_PROCESSES:
        return measurement
    lack = origin.only_here
    try:
        if not lack:
            allowance = RERUN_MARGIN * measurement.description.first_call_seconds
            seconds = _first_call_seconds(side, origin, _COMPILING_SECONDS + allowance)
            return measurement.with_observations(
                {"first_call": Observation({"us": significant(seconds * 1e6, 4)})}
            )
    except CaseAbsent as error:
        lack = f"a new process {error}"
    except CaseError as error:
        lack = error.row_error
    return measurement.with_observations({"first_call": Observation({}, {OBSTACLE: lack})})


def _first_call_seconds(side: FreshProcesses, origin: Origin, allowance: float) -> float:
    pool = side.pool
    with tempfile.TemporaryDirectory(dir=pool.scratch, ignore_cleanup_errors=True) as folder:
        usual, empty = side.target(), own_caches(folder, with_driver=True)
        label, environment = f"{usual.label} with empty caches", {**usual.environment, **empty}
        start = replace(usual.start, variables=usual.start.variables | empty)
        target = replace(usual, label=label, environment=environment, start=start, forks=None)
        try:
            test = RemoteTest(pool.group(target, 0, origin.ranks), origin, allowance, [origin.name])
            with test.held_at(origin.name, Request(thorough=False)) as case:
                return case.description.first_call_seconds
        finally:
            pool.release(target, 0, origin.ranks)
