"""A race as a case: its winner is what gets gated."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..calls.call import Call
from ..calls.conditions import Conditions
from ..calls.options import MODES
from ..calls.prepared import PreparedCase, Request
from ..cases.callable_case import CallableCase
from ..devices import heap
from ..records.codec import encode
from ..records.files.tuning_table import TunedKernel, TuningTable, ValidatorMismatch
from ..timing.engine import TimedCase
from ..units import significant
from .numerics import Examiner
from .outcome import TuneSettings, Tuning
from .race import race
from .signature import current_validators, operator_signature, params_signature


class TuningCase:
    """Races the candidates when it is prepared, and then measures the winner."""

    def __init__(
        self,
        candidates: Mapping[str, Callable[..., Any]],
        call: Call,
        operator: str | None,
        settings: TuneSettings | None,
        conditions: Conditions,
        table: TuningTable,
    ) -> None:
        self._operator = operator_signature(candidates, operator)
        self._params = params_signature(*call.args, **call.kwargs)
        self._candidates = candidates
        self._call = call
        self._conditions = conditions
        self._settings = settings or TuneSettings()
        self._validators = current_validators(conditions.device.name)
        self._stored = table.lookup(self._operator, self._params)
        self._notes: list[str] = []
        self._incumbent = self._usable(self._stored)
        self.work = self._case_of(next(iter(candidates))).work
        self.value: Any = None

    def _usable(self, stored: TunedKernel | None) -> str | None:
        if stored is None:
            return None
        try:
            stored.check(self._validators, self._settings.allow)
        except ValidatorMismatch as error:
            self._notes.append(f"the stored winner is set aside: {error}")
            return None
        kernel = stored.kernel_among(self._candidates)
        if kernel is None:
            self._notes.append(f"the stored winner {stored.kernel!r} is no candidate any more")
        return kernel

    def _case_of(self, name: str) -> CallableCase:
        call = dataclasses.replace(self._call, fn=self._candidates[name])
        return CallableCase(call, self._conditions, name=self._operator)

    def run_once(self) -> None:
        """Check the candidates, then run the stored winner, or else the first correct one."""
        self._tuning = self._without_a_race()
        case = self._case_of(self._tuning.winner)
        case.run_once()
        self.value = case.value

    def _without_a_race(self) -> Tuning:
        statuses = Examiner(self._call, self._settings, self._conditions).vet(self._candidates)
        right = [name for name, status in statuses.items() if status.status == "ok"]
        winner = self._incumbent if self._incumbent and self._incumbent in right else right[0]
        return Tuning(winner, statuses, self._incumbent)

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[PreparedCase]:
        self._conditions.check_budget(self.work.read_bytes)
        heap.settle()  # not in `race`, which also runs in production, where the change would last
        settings = self._settings
        incumbent = self._incumbent
        if request.timed:
            self._tuning = race(self._candidates, self._call, self._conditions, settings, incumbent)
        else:
            self._tuning = self._without_a_race()
        case = self._case_of(self._tuning.winner)
        with case.prepared(request) as prepared:
            self.work = case.work
            self.value = case.value
            if request.timed and isinstance(prepared, TimedCase):
                prepared.extra |= self._details()
            yield prepared

    def _details(self) -> dict[str, Any]:
        tuning = self._tuning
        notes = list(self._notes)
        time = significant((tuning.candidates[tuning.winner].seconds or 0) * 1e3, 4)
        entry = TunedKernel(self._operator, self._params, tuning.winner, time, self._validators)
        options = self._conditions.options
        decides = options.timed == max(options.mode, key=MODES.index)  # for all the test's modes
        changed = decides and tuning.winner != self._incumbent
        if changed and self._incumbent:
            reason = tuning.candidates[self._incumbent].reason
            notes.append(
                f"the winner changed from {self._incumbent} ({reason}) to {tuning.winner}; "
                "--devperf-update stores it"
            )
        figures = {"winner": tuning.winner, "previous": self._incumbent}
        figures |= encode({"candidates": tuning.candidates, "entry": entry if changed else None})
        return {"tuning": figures, "notes": notes}

    def outcome(self) -> Tuning:
        return dataclasses.replace(self._tuning, value=self.value)
