"""The correct candidates take turns until one is left, or the limits are reached."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..calls.call import Call
from ..calls.conditions import Conditions
from ..calls.state.snapshot import undone
from ..cases.modes import first_calls
from ..cases.references.effects import on_copies
from ..devices import heap
from ..devices.protocol import Device
from ..errors import CaseError, first_line
from ..gc_pause import gc_paused
from ..stats import parameters as params
from ..timing.rotation import Rotation
from ..timing.sampler import Sampler
from ..timing.turns import Turn, rounds
from ..units import counted, significant
from .numerics import Examiner, Statuses, require_a_runner
from .outcome import Candidate, TuneSettings, Tuning
from .signature import Candidates
from .standings import Standings


def race(
    candidates: Candidates,
    call: Call,
    conditions: Conditions,
    settings: TuneSettings,
    incumbent: str | None = None,
) -> Tuning:
    """Find the fastest correct candidate. The call's own arguments are left as they are."""
    with conditions.applied():
        examiner = Examiner(call, settings, conditions)
        statuses = examiner.vet(candidates)
        while True:
            with _samplers(candidates, statuses, call, conditions, settings) as samplers:
                winner = _Race(samplers, statuses, settings, conditions.device).run(incumbent)
            # It may have won by no longer doing the work.
            late = examiner.status_of(candidates[winner])
            if late.status == "ok":
                return Tuning(winner, statuses, incumbent)
            statuses[winner] = Candidate("failed", f"after the race, {late.reason}")
            require_a_runner(statuses)


@contextlib.contextmanager
def _samplers(
    candidates: Candidates,
    statuses: Statuses,
    call: Call,
    conditions: Conditions,
    settings: TuneSettings,
) -> Iterator[dict[str, Sampler]]:
    """One for each candidate that is `ok`. On exit all is as before."""
    device = conditions.device
    runners = [name for name, status in statuses.items() if status.status == "ok"]
    cache = "warm" if settings.rotating_bytes == 0 else conditions.options.cache
    flush = device.flush_instruction_cache if settings.flush_instruction_cache else None
    with contextlib.ExitStack() as stack:

        def rotation_of(own: Call) -> Rotation:
            stack.enter_context(undone(own, device))
            first = stack.enter_context(first_calls(own, conditions)).timed
            stack.enter_context(first.repeatable())
            return Rotation(first, cache, settings.rotating_bytes)

        shared: list[Rotation] = []  # one set of copies serves all that keep no state

        def sampler_of(fn: Callable[..., Any]) -> Sampler:
            own = on_copies(call, fn)
            if conditions.options.timed != "forward" or _keeps_state(own, device):
                return Sampler(rotation_of(own), device, before=flush)
            if not shared:
                shared.append(rotation_of(own))
            return Sampler(shared[0], device, fn, before=flush)

        samplers = {}
        for name in runners:
            try:
                samplers[name] = sampler_of(candidates[name])
            except Exception as error:
                if name == runners[0]:  # the rest were checked against it
                    raise
                statuses[name] = Candidate("failed", f"in the race, {first_line(error)}")
        with gc_paused(), heap.large_blocks_fresh():
            yield samplers


def _keeps_state(call: Call, device: Device) -> bool:
    """Whether it changes an object of its own, which must be put back as the gate would."""
    with undone(call, device) as snapshot, contextlib.suppress(Exception):  # the race reports it
        call.prepare()
        call.invoke()
        return bool(snapshot.changes().cells)
    return False


class _Race:
    """Takes the rounds of one race, and notes in `statuses` how each candidate fared."""

    def __init__(
        self, samplers: dict[str, Sampler], statuses: Statuses, limits: TuneSettings, device: Device
    ) -> None:
        self._samplers = samplers
        self._statuses = statuses
        self._settings = limits
        self._device = device
        self._times: dict[str, list[float]] = {name: [] for name in samplers}
        self._turns: dict[str, Turn] = {name: partial(self._turn, name) for name in samplers}

    def run(self, incumbent: str | None) -> str:
        settings = self._settings
        for name, sampler in self._samplers.items():
            with self._failure_noted(name):
                sampler.warm_up(settings.warmup_ms / 1e3, settings.warmup_iterations)
        spent = 0.0
        start = self._device.now()
        for number, times in enumerate(rounds(self._turns), 1):
            spent += (self._device.now() - start) / len(times)
            for name in self._times:
                self._times[name] += times[name]
            standings = Standings(self._times)
            for name in standings.losers():
                if name != incumbent or standings.gap(name) > params.RACE_INCUMBENT_GAP:
                    self._retire(name, standings, standings.leader)
            ended = number >= settings.tuning_iterations or spent * 1e3 >= settings.tuning_ms
            if ended or len(self._times) == 1 or standings.is_a_tie():
                break
            start = self._device.now()
        # An incumbent that is still running hasn't been beaten beyond the noise.
        winner = incumbent if incumbent and incumbent in self._times else standings.leader
        for name in list(self._times):
            self._retire(name, standings, winner)
        return winner

    def _turn(self, name: str, number: int) -> float:
        self._device.relocate(number // params.BLOCKS)
        with self._failure_noted(name):
            return self._samplers[name].short_turn()
        return math.nan  # it is out of the race

    @contextlib.contextmanager
    def _failure_noted(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = f"in the race, {first_line(error)}"
            self._statuses[name] = Candidate("failed", reason)
            del self._times[name], self._turns[name]
            if not self._times:
                raise CaseError(f"every candidate failed; the last {reason}") from None

    def _retire(self, name: str, standings: Standings, winner: str) -> None:
        times = self._times.pop(name)
        del self._turns[name]
        gap = math.expm1(standings.gap(name) - standings.gap(winner))
        reason = f"{gap:.1%} slower than {winner} after {counted(len(times), 'turn')}"
        if gap <= 0:
            reason = (
                f"not faster than the stored {winner} beyond the noise" if name != winner else ""
            )
        seconds = significant(statistics.median(times))
        self._statuses[name] = Candidate("ok", reason, seconds, len(times))
