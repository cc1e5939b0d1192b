"""Checking each candidate against the first, on buffers of its own."""

from ..errors import CaseError, WrongOutput, first_line, is_unsupported
from ..measure.agreement import ANY_DTYPE, Tolerances, require_gradients, require_values
from ..measure.call import Call
from ..measure.conditions import Conditions
from ..measure.effects import Effects, effects_of
from .outcome import Candidate, TuneSettings
from .signature import Candidates

Statuses = dict[str, Candidate]


def vet(
    candidates: Candidates, call: Call, settings: TuneSettings, conditions: Conditions
) -> Statuses:
    """Each candidate's status, from one call on its own copy of the arguments."""
    options, statuses = conditions.options, Statuses()
    # The table has one winner for all the modes, so it must be right in all of them.
    backward = options.mode != ("forward",)
    relative = {} if settings.tolerance is None else {ANY_DTYPE: settings.tolerance}
    tolerances = Tolerances((options.rtol or {}) | relative, options.atol or {})
    expected: Effects | None = None
    for name, fn in candidates.items():
        try:
            actual = effects_of(call, fn, conditions.device, backward, expected)
            if settings.check and expected:
                require_values(actual, expected, tolerances, expected.arguments)
                require_gradients(actual, expected, tolerances)
            expected = expected or actual
            statuses[name] = Candidate("ok")
        except Exception as error:
            reason = str(error) if isinstance(error, WrongOutput) else first_line(error)
            statuses[name] = Candidate("unsupported" if is_unsupported(error) else "failed", reason)
            if expected is None and settings.check:
                raise CaseError(
                    f"no candidate is known to be correct: the first, {name!r}, is the reference, "
                    f"and it raised {reason}"
                ) from None
    if expected is None:
        reasons = "; ".join(f"{name}: {status.reason}" for name, status in statuses.items())
        raise CaseError(f"no candidate ran ({reasons})")
    return statuses
