"""The `mean` check: whether a long run of calls has become slower than its first call shows.

That happens through rare costs, through other threads, or on a path that later calls settle into.
"""

import math
import statistics
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from ..records.finding import Finding
from ..records.observation import Figures, Observation
from ..stats import parameters as params
from ..stats.estimate import Estimate, rounded_change_pct
from ..stats.periodic import RareCost, rare_cost, unexplained_share
from ..units import counted, format_seconds, significant
from .check import Check
from .evidence import Evidence

if TYPE_CHECKING:
    from ..calls.options import CaseOptions
    from ..observing.long_run import LongRun
    from ..observing.subject import Subject

_GROSS_SHARE = 0.2  # of the time; only so large a cost is followed up beyond the usual period


class Mean(Check):
    """`ratio` is the mean over the typical call, and `settled` the later path over the first."""

    name = "mean"

    def needs_samples(self, options: "CaseOptions") -> bool:
        return True

    def observe(self, subject: "Subject") -> Observation | None:
        if subject.is_builtin_operator:
            return Observation({"ratio": 1.0, "settled": 1.0})
        if subject.conditions.options.graph:  # a replay runs no Python, so all are alike
            return None
        run = subject.long_run
        is_suspect = _follow_up_spikes(subject, run)
        cost = _rare_cost(subject, run) if is_suspect else RareCost()
        ratio = cost.ratio
        causes = [_described(cost, run.batch_calls)] if ratio != 1 else []
        threads = run.thread_seconds()
        if threads:
            ratio += threads / statistics.median(run.times)
            for_a_call = format_seconds(threads / run.batch_calls)
            causes.append(f"other threads work for {for_a_call} a call")
        remarks = {"ratio": " and ".join(causes)} if causes else {}
        wanted = params.LONGEST_PERIOD * (params.TRIES if is_suspect else 1)
        if run.has_state and run.calls < wanted:
            why = "its state ran out" if run.has_ended else "half of max_time was used up"
            remarks["reach"] = f"after {counted(run.calls, 'call')} {why}"
        # If the first call is the rare one, the ratio has that already.
        settled = 1.0 if subject.conditions.on_any_rank(cost.ratio != 1) else _settled(subject, run)
        figures = {"ratio": significant(ratio, 3), "settled": significant(settled, 3)}
        if ratio != 1:
            by_chance = abs(cost.ratio - 1) / math.sqrt(cost.events) if cost.events else 0.0
            error = math.hypot(by_chance, params.RARE_COST_SD * (ratio - 1))
            figures["error"] = significant(error, 2)
        varies = ratio != 1 or settled != 1 or "random" in run.changed
        return Observation(figures, remarks, varies)

    def outdates(self, stored: Figures, now: Figures, speed_has_moved: bool) -> bool:
        """Its figures are multiples of the typical call's time."""
        return speed_has_moved or (now.get("settled", 1) != 1 and "settled" not in stored)

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.observed(self.name, "ratio")
        typical = evidence.estimate
        if not (compared and typical):
            return None
        before, seen = compared
        # Interruptions only add, so the least of several processes counts.
        least = min(seen, key=lambda each: _multiple(each.figures, before))
        old = _multiple(before, before)
        new = _multiple(least.figures, before)
        extra = math.log(new / old)
        error = math.hypot(_error(before), _error(least.figures), before.get("spread", 0))
        losses = (0.0,) * evidence.compared if evidence.is_same_code else typical.losses
        estimate = replace(
            typical,
            losses=tuple(loss + extra for loss in losses),
            correction_sd=math.hypot(typical.correction_sd, error),
        )
        seconds = evidence.measurement.seconds_over_a_run(new)
        figures = {"baseline_mean_ratio": old, "mean_ratio": new}
        figures["change_pct"] = rounded_change_pct(estimate.loss)
        figures["mean_us"] = significant(seconds * 1e6)
        reason = _reason(least, seconds, evidence.measurement.seconds * old / typical.time_ratio)
        threshold = evidence.rule.threshold
        if abs(extra) <= max(params.RARE_SHARE, params.PASS_Z * error):
            return self.finding("pass", reason, figures)  # any change is the typical call's
        if estimate.loss <= threshold:
            return self.finding("improved" if extra < -threshold else "pass", reason, figures)
        if extra < 0:
            return self.finding("pass", reason, figures)
        return self._judge_loss(evidence, estimate, reason, figures)

    def _judge_loss(
        self, evidence: Evidence, estimate: Estimate, reason: str, figures: Figures
    ) -> Finding:
        rule = evidence.rule
        verdict = rule.verdict(estimate)
        reason += f". That is {-figures['change_pct']:.1f}% less speed, "
        if verdict == "regressed":
            reason += f"beyond the tolerance of {rule.tolerance_pct:g}%"
        else:
            reason += "which may be noise"
        # One process may mistake interruptions for a rare cost.
        witnessed = evidence.processes >= params.TRIES or not evidence.can_confirm
        settled = witnessed and rule.is_settled(estimate)
        loss = estimate.loss if verdict == "regressed" else rule.upper_bound(estimate)
        return self.finding(verdict, reason, figures, settled, math.exp(loss))


def _multiple(figures: Figures, before: Figures) -> float:
    """A long run's mean over the typical call. The later path counts if the baseline has one."""
    settled = figures.get("settled", 1) if "settled" in before else 1
    return max(figures["ratio"] * settled, 1e-6)


def _reason(seen: Observation, seconds: float, seconds_before: float) -> str:
    now = format_seconds(seconds)
    reason = f"mean: a call takes {now} over a long run, and took {format_seconds(seconds_before)}"
    if "ratio" in seen.remarks:
        reason += f"; {seen.remarks['ratio']}"
    if seen.figures.get("settled", 1) != 1:
        reason += "; later calls take another path than the first"
    return reason


def _error(figures: Figures) -> float:
    """As a share of the mean."""
    of_the_path = params.PLACE_SD if figures.get("settled", 1) != 1 else 0
    return math.hypot(figures.get("error", 0) / max(figures["ratio"], 1e-3), of_the_path)


def _follow_up_spikes(subject: "Subject", run: "LongRun") -> bool:
    """If there are any, take enough batches to see them come again. Returns whether there are."""
    share = -subject.conditions.device.least(-unexplained_share(run.times)) if run.times else 0
    if share <= params.RARE_SHARE * (1 if run.has_state else 2):
        return False
    if share > _GROSS_SHARE and run.looks_long:
        run.budget *= 2
    if run.elapsed > run.budget:
        return True
    laps = params.TRIES + 1
    if share > _GROSS_SHARE and run.reads_a_clock:
        run.take(sys.maxsize, params.LONG_LOOK_SECONDS)
    elif share > _GROSS_SHARE and run.has_state:
        run.take_up_to(laps * min(len(run.times), params.RAREST_PERIOD))
    if run.has_state:
        run.take_up_to(laps * params.LONGEST_PERIOD)
    elif params.TRIES * 2 * statistics.median(run.times) < params.RARE_LOOK_SECONDS:
        run.take_up_to(laps * params.LONGEST_PERIOD, params.RARE_LOOK_SECONDS)
    return True


def _rare_cost(subject: "Subject", run: "LongRun") -> RareCost:
    # The host spins while another tenant has the GPU, so there CPU time tells nothing.
    is_alone = subject.conditions.device.device.type == "cpu" and not subject.conditions.comm
    own_times: list[float] = []
    if is_alone and run.reads_a_clock:  # what a timer sets off may only wait
        own_times = run.times.tolist()
    elif is_alone and run.has_state:
        own_times = run.cpu_times.tolist()
    return rare_cost(run.times, own_times, first_is_timed=bool(run.state.places))


def _described(cost: RareCost, batch_calls: int) -> str:
    unit = "calls" if batch_calls == 1 else f"batches of {batch_calls} calls"
    how_often = "about once" if cost.events else "once"
    return f"a cost comes {how_often} in {cost.period:.0f} {unit}"


def _settled(subject: "Subject", run: "LongRun") -> float:
    """The time of the path that calls have settled into, over that of the first call's path."""
    on_any_rank = subject.conditions.on_any_rank
    if run.has_ended or not on_any_rank(run.state.counts):
        return 1.0
    run.take_up_to(params.TRIES + 1)
    later = statistics.median(run.times[-params.TRIES :])
    lines = [run.lines_in_a_batch() for _ in range(3)]
    run.restart()
    first_lines = run.lines_in_a_batch()
    usual = statistics.median(lines)
    runs_other_lines = on_any_rank(lines.count(int(usual)) > 1 and usual != first_lines)
    # A path that the baseline has is always timed, so that no threshold can flip its figure.
    is_known = subject.expected.get(Mean.name, {}).get("settled", 1) != 1
    is_far_quicker = later * params.GROSS_RATIO < run.times[0]
    if run.has_ended or not on_any_rank(runs_other_lines or is_known or is_far_quicker):
        return 1.0
    for _ in range(params.TRIES):
        run.restart()
        run.take(1)
    firsts = run.times[-params.TRIES :]
    ratio = later / statistics.median(firsts)
    if is_known or later * params.GROSS_RATIO < min(firsts):
        return ratio
    return ratio if runs_other_lines and max(ratio, 1 / ratio) > params.SPIKE else 1.0
