"""Telling a result that is only remembered, as by `functools.cache`, from one that is computed."""

from typing import Any

import numpy as np

from ..records.measurement import CallSummary
from .first_call import FirstCall, Repeater
from .tensors import tensors_in

_WORK_SECONDS = 1e-3  # a first call that only returns a constant is quicker
_REMEMBERED = (
    "it runs no operator and only hands back the result of its first call, so its work isn't "
    "measured; clear its cache in devperf.configure(setup=...), or measure the function behind "
    "the cache. If a kernel of yours writes that result, pass it as an argument"
)


def remembered_result(first: FirstCall, one_call: Repeater, summary: CallSummary | None) -> str:
    """The cause and the cure, if a repeat does nothing but return the very same objects."""
    if not summary or summary.operators or first.conditions.comm:
        return ""
    given = (*first.call.args, *first.call.kwargs.values(), *first.call.arguments)
    took_long = first.seconds > _WORK_SECONDS
    made = [each for each in _results_in(first.value, took_long) if not _is_among(each, given)]
    for _ in range(2):  # the first repeat may fill the cache, if it has new arguments
        if not made:
            return ""
        returned: list[Any] = []
        one_call(returned.append)()
        again = _results_in(returned[0], took_long)
        if all(_is_among(each, again) for each in made):
            return _REMEMBERED
        made = again
    return ""


def _results_in(value: Any, took_long: bool) -> list[Any]:
    """Those that take work to make. A plain value may be a constant, unless it took long."""
    tensors = tensors_in(value)
    if tensors or value is None:
        return tensors
    is_built = isinstance(value, np.ndarray) or (isinstance(value, list | dict | set) and value)
    return [value] if is_built or took_long else []


def _is_among(value: Any, others: Any) -> bool:
    return any(value is other for other in others)
