"""Why a case can't be judged by what the gate sees of it, if it can't."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..calls.tensors import tensors_in
from ..dry.counting import Counted
from ..records.measurement import CaseInfo, Trace
from ..timing.first_call import FirstCall
from ..timing.rotation import Rotation
from ..units import listed

_LOOKUP_SECONDS = 10e-6  # a cache answers within this time, and hardly any kernel does
_WORK_SECONDS = 1e-3  # a first call that only returns a constant is quicker
_CONFIRMATIONS = 5  # a pause of the machine doesn't hit so many calls in a row
# What the host may spend on each of these outside of operators, even on a slow machine.
_SECONDS_PER_CALL = 50e-6
_SECONDS_PER_PYTHON_CALL = 2e-6
_SECONDS_PER_OPERATOR = 20e-6
_SECONDS_PER_VIRTUAL_OPERATOR = 200e-6
_SECONDS_PER_COMPILED_LAUNCH = 5e-3

_REMEMBERED = (
    "it runs no operator and only hands back the result of its first call, so its work isn't "
    "measured; clear its cache in devperf.configure(setup=...), or measure the function behind "
    "the cache. If a kernel of yours writes that result, pass it as an argument"
)
_UNSEEN = (
    "most of its work is where no count sees it: in native code, in other threads, or waiting; "
    'gate it in a timed run, or leave its work ungated with checks="no-work"'
)
_UNPRICED = (
    "most of its work is in {}, whose kernel no count sees into; give the operator a formula with "
    "torch.utils.flop_counter.register_flop_formula, or gate it in a timed run"
)
_GUESSED = (
    "made-up values decide how much work it does, at {}; take that decision out of the call, or "
    "make it from a small tensor with real values"
)


def doubt_about(
    first: FirstCall, rotation: Rotation, counted: Counted | None, case: CaseInfo
) -> str:
    """It names the cause and the cure, and is empty for a case that can be judged."""
    if case.trace and _is_remembered(first, rotation, case.trace, case.call_seconds):
        return _REMEMBERED
    if not (counted and first.conditions.target):
        return ""
    guessed = [*first.conditions.guessed_sizes(), *counted.guessed_lines]
    if guessed:
        return _GUESSED.format(listed(list(dict.fromkeys(guessed)), 2))
    if 2 * sum(counted.unpriced_us.values()) > counted.counts.cost_us:
        return _UNPRICED.format(max(counted.unpriced_us, key=counted.unpriced_us.__getitem__))
    # Ranks wait for each other, and the `comm` check judges that.
    if first.conditions.comm or not _is_mostly_unseen(first, rotation.one_call, counted):
        return ""
    return _UNSEEN


def _is_remembered(first: FirstCall, rotation: Rotation, trace: Trace, seconds: float) -> bool:
    """Whether a repeat does nothing but return the very objects that the first call did."""
    conditions = first.conditions
    if trace.operators or conditions.comm or (seconds > _LOOKUP_SECONDS and not conditions.target):
        return False
    given = (*first.call.args, *first.call.kwargs.values(), *first.call.arguments)
    took_long = first.seconds > _WORK_SECONDS
    made = [
        each
        for each in _results_in(first.value, took_long)
        if not any(each is own for own in given)
    ]
    if not made:
        return False
    for _ in range(2):  # the first repeat may fill the cache, if it has new arguments
        returned: list[Any] = []
        rotation.one_call(returned.append)()
        again = _results_in(returned[0], took_long)
        if all(any(each is other for other in again) for each in made):
            return True
        made = again
    return False


def _results_in(value: Any, took_long: bool) -> list[Any]:
    """Those that take work to make. A plain value may be a constant, unless it took long."""
    tensors = tensors_in(value)
    if tensors or value is None:
        return tensors
    is_built = isinstance(value, np.ndarray) or (isinstance(value, list | dict | set) and value)
    return [value] if is_built or took_long else []


def _is_mostly_unseen(
    first: FirstCall, one_call: Callable[[], Callable[[], None]], counted: Counted
) -> bool:
    """Whether every call spends more time outside of torch's operators than all else explains."""
    conditions = first.conditions
    counts = counted.counts
    per_operator = _SECONDS_PER_VIRTUAL_OPERATOR if conditions.is_virtual else _SECONDS_PER_OPERATOR
    explained = _SECONDS_PER_CALL + counts.python_calls * _SECONDS_PER_PYTHON_CALL
    explained += (counts.operators + counts.views) * per_operator
    explained += (len(counted.launches) + counted.runs_compiled_code) * _SECONDS_PER_COMPILED_LAUNCH
    allowed = max(explained + counted.seen_seconds, counts.cost_us / 1e6)
    if counted.unseen_seconds <= allowed:
        return False
    for _ in range(_CONFIRMATIONS):  # without the watching, which takes time itself
        work = one_call()
        start = conditions.device.now()
        work()
        if conditions.device.now() - start - counted.seen_seconds <= allowed:
            return False
    return True
