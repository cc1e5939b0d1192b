"""How long one process samples a case."""

from collections.abc import Callable

from ..calls.prepared import PreparedCase
from ..records.readings import Reading
from ..stats import parameters as params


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
