"""Checking each candidate against the first, on buffers of its own."""

import functools
from collections.abc import Callable
from typing import Any

from ..calls.call import Call
from ..calls.conditions import Conditions
from ..calls.state.reach import Reach
from ..calls.state.snapshot import Snapshot
from ..calls.tensors import is_plain
from ..cases.references.agreement import (
    ANY_DTYPE,
    Tolerances,
    require_gradients,
    require_something,
    require_values,
)
from ..cases.references.effects import Effects, effects_of
from ..errors import CaseError, WrongOutput, first_line, is_unsupported
from .outcome import Candidate, TuneSettings
from .signature import Candidates

Statuses = dict[str, Candidate]


class Examiner:
    """Compares one call, and a second that finds other values at the same addresses."""

    def __init__(self, call: Call, settings: TuneSettings, conditions: Conditions) -> None:
        options = conditions.options
        relative = {} if settings.tolerance is None else {ANY_DTYPE: settings.tolerance}
        self._tolerances = Tolerances((options.rtol or {}) | relative, options.atol or {})
        # The table has one winner for all the modes, so it must be right in all of them.
        self._backward = options.mode != ("forward",)
        self._call = call
        self._device = conditions.device
        self._compares = settings.check and not conditions.device.is_virtual
        self._reference: Callable[..., Any] | None = None
        self._expected: Effects | None = None
        self._expected_again: Effects | None = None

    def vet(self, candidates: Candidates) -> Statuses:
        if self._compares:
            self._take_as_reference(*next(iter(candidates.items())))
        statuses = {name: self.status_of(fn) for name, fn in candidates.items()}
        require_a_runner(statuses)
        return statuses

    def _take_as_reference(self, name: str, fn: Callable[..., Any]) -> None:
        try:
            self._expected = effects_of(self._call, fn, self._device, self._backward)
        except Exception as error:
            raise CaseError(
                f"no candidate is known to be correct: the first, {name!r}, is the reference, "
                f"and it raised {first_line(error)}"
            ) from None
        require_something(self._expected, self._expected)
        self._reference = fn
        try:
            self._expected_again = effects_of(self._call, fn, self._device, False, before=_refill)
        except Exception:  # it needs its very inputs, such as a matrix that is positive definite
            self._expected_again = None

    def status_of(self, fn: Callable[..., Any]) -> Candidate:
        try:
            if fn is not self._reference:
                self._examine(fn)
        except Exception as error:
            reason = str(error) if isinstance(error, WrongOutput) else first_line(error)
            return Candidate("unsupported" if is_unsupported(error) else "failed", reason)
        return Candidate("ok")

    def _examine(self, fn: Callable[..., Any]) -> None:
        actual = effects_of(self._call, fn, self._device, self._backward, self._expected)
        if self._expected:
            require_values(actual, self._expected, self._tolerances)
            require_gradients(actual, self._expected, self._tolerances)
        expected = self._expected_again
        if expected:
            actual = effects_of(self._call, fn, self._device, False, expected, _call_and_refill)
            try:
                require_values(actual, expected, self._tolerances)
            except WrongOutput as error:
                raise WrongOutput(f"with new values at the same addresses, {error}") from None
            self._refuse_remembering(fn, expected)

    def _refuse_remembering(self, fn: Callable[..., Any], expected: Effects) -> None:
        """A new tensor at an old address has the old one's version, so checking that is no help."""
        refill = functools.partial(_call_and_refill, hidden=True)
        actual = effects_of(self._call, fn, self._device, False, expected, refill)
        if self._has_the_first_values(actual) and not self._has_the_first_values(expected):
            raise WrongOutput("with new values at the same addresses, it returns its old result")

    def _has_the_first_values(self, effects: Effects) -> bool:
        assert self._expected
        try:
            require_values(effects, self._expected, self._tolerances)
        except WrongOutput:
            return False
        return True


def require_a_runner(statuses: Statuses) -> None:
    if not any(status.status == "ok" for status in statuses.values()):
        reasons = "; ".join(f"{name}: {status.reason}" for name, status in statuses.items())
        raise CaseError(f"no candidate ran ({reasons})")


def _call_and_refill(call: Call, hidden: bool = False) -> None:
    """The arguments are put back, but what the candidate itself remembers stays."""
    snapshot = Snapshot(Reach({"arguments": (call.args, call.kwargs)}))
    call.invoke()
    snapshot.changes().undo()
    _refill(call, hidden)


def _refill(call: Call, hidden: bool = False) -> None:
    """Halving keeps signs, zeros and order. If it is `hidden`, no tensor's version changes."""
    for tensor in call.inputs:
        is_writable = is_plain(tensor) and all(tensor.stride()) and not tensor.is_inference()
        if is_writable and tensor.is_floating_point() and tensor.element_size() > 1:
            values = tensor.data if hidden else tensor.detach()
            values.mul_(0.5)
