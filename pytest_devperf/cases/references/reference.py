"""A kernel beside its reference: whether it gives the same, and how much faster it is."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from ...calls.call import Call
from ...calls.conditions import Conditions
from ...calls.options import Reference
from ...calls.prepared import Request
from ...calls.state.snapshot import undone
from ...errors import CaseError, WrongOutput, first_line, is_out_of_memory
from ...records.metrics import SpeedupMetrics
from ...stats.paired import paired_estimate
from ...timing.turns import paired_readings
from ...units import significant
from ..case import LocalCase, repeated
from ..modes import first_calls
from .agreement import Tolerances, WrongValues, require_gradients, require_something, require_values
from .effects import effects_of, on_copies

_LOOSEN = "If that is only rounding, allow it with rtol= or atol="


def require_agreement(call: Call, reference: Callable[..., Any], conditions: Conditions) -> None:
    if conditions.device.is_virtual:
        return
    options = conditions.options
    device = conditions.device
    backward = options.timed != "forward"
    with _blaming_the_reference():
        expected = effects_of(call, reference, device, backward)
    actual = effects_of(call, call.fn, device, backward, expected)
    tolerances = Tolerances(options.rtol or {}, options.atol or {})
    try:
        require_something(actual, expected)
        require_values(actual, expected, tolerances)
        if backward and not expected.is_differentiable and actual.is_differentiable:
            raise CaseError("its reference has no backward pass to check the gradients against")
        if backward or (actual.is_differentiable and options.mode == ("forward",)):
            require_gradients(actual, expected, tolerances)
    except WrongValues as error:
        raise WrongOutput(f"{error}. {_LOOSEN}") from None


class TimedReference:
    """The reference, on copies of the arguments that are made before the kernel runs."""

    def __init__(
        self, call: Call, fn: Callable[..., Any], name: str, conditions: Conditions
    ) -> None:
        self._call = on_copies(call, fn)
        self._name = name
        self._conditions = conditions

    @staticmethod
    def of(
        call: Call, reference: Reference | None, conditions: Conditions, request: Request
    ) -> "TimedReference | None":
        """Confirming runs time it only where a floor depends on it."""
        is_wanted = request.timed and (request.thorough or "speedup" in request.checks)
        if conditions.target:
            is_wanted = bool(conditions.options.min_speedup) and "speedup" in request.checks
        if reference and reference.fn and is_wanted:
            return TimedReference(call, reference.fn, reference.name, conditions)
        return None

    def race(self, own: LocalCase) -> None:
        """Time the two in turns, and add the speed-up to the case's observations."""
        known = own.description
        request = Request(thorough=False, batch_calls=known.batch_calls)
        with contextlib.ExitStack() as stack:
            stack.enter_context(undone(self._call, self._conditions.device))
            with _blaming_the_reference():
                passes = stack.enter_context(first_calls(self._call, self._conditions))
                reference = repeated(passes.timed, known.work, known.signature, request)
                prepared = stack.enter_context(reference)
                speedup = self._speedup(prepared, own)
        seen = known.observations
        seen = dataclasses.replace(seen, metrics=dataclasses.replace(seen.metrics, speedup=speedup))
        if self._conditions.options.min_speedup and not self._conditions.target:
            seen = dataclasses.replace(seen, varying=(*seen.varying, "speedup"))
        own.description = dataclasses.replace(known, observations=seen)

    def _speedup(self, reference: LocalCase, own: LocalCase) -> SpeedupMetrics:
        if self._conditions.target:
            ratio = reference.description.judged_us / max(own.description.judged_us, 1e-3)
            return SpeedupMetrics(significant(ratio, 4), reference=self._name)
        theirs, ours = paired_readings(reference, own, self._conditions.max_time / 2)
        estimate = paired_estimate([theirs], [ours])
        ratio = significant(1 / estimate.time_ratio, 4)
        return SpeedupMetrics(ratio, significant(estimate.standard_error, 2), self._name)


@contextlib.contextmanager
def _blaming_the_reference() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = error if isinstance(error, CaseError) else f"it raised {first_line(error)}"
        raise CaseError(f"the reference can't be run: {cause}") from None
