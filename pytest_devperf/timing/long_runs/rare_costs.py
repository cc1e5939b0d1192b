"""What a long run adds to the typical call: rare costs, other threads, and a later path."""

import math
import statistics
import sys

from ...calls.conditions import Conditions
from ...records.metrics import MeanMetrics
from ...stats import parameters as params
from ...stats.periodic import LEAST_LAPS, RareCost, rare_cost, unexplained_share
from ...units import counted, format_seconds, significant
from .long_run import LongRun

_GROSS_SHARE = 0.2  # of the time; only so large a cost is followed up beyond the usual period
_PATH_BATCHES = 3  # of each path, so that their median ignores one interruption


def mean_metrics(run: LongRun, conditions: Conditions, expected: MeanMetrics | None) -> MeanMetrics:
    """`expected` are those of its baseline."""
    is_suspect = _follow_up_spikes(run, conditions)
    cost = _rare_cost(run, conditions) if is_suspect else RareCost()
    ratio = cost.ratio
    causes = [_described(cost, run.batch_calls)] if ratio != 1 else []
    threads = run.thread_seconds()
    if threads:
        ratio += threads / statistics.median(run.times)
        for_a_call = format_seconds(threads / run.batch_calls)
        causes.append(f"other threads work for {for_a_call} a call")
    reach = ""
    if run.has_state and run.calls < params.LONGEST_PERIOD * (LEAST_LAPS if is_suspect else 1):
        why = "its state ran out" if run.has_ended else "half of max_time was used up"
        reach = f"after {counted(run.calls, 'call')} {why}"
    # If the first call is the rare one, the ratio has that already.
    has_rare_cost = conditions.on_any_rank(cost.ratio != 1)
    settled = 1.0 if has_rare_cost else _settled(run, conditions, expected)
    by_chance = abs(cost.ratio - 1) / math.sqrt(cost.events) if cost.events else 0.0
    error = math.hypot(by_chance, params.RARE_COST_SD * (ratio - 1))
    return MeanMetrics(
        ratio=significant(ratio, 3),
        settled=significant(settled, 3),
        error=significant(error, 2),
        cause=" and ".join(causes),
        reach=reach,
    )


def _follow_up_spikes(run: LongRun, conditions: Conditions) -> bool:
    """If there are any, take enough batches to see them come again. Returns whether there are."""
    share = conditions.most(unexplained_share(run.times)) if run.times else 0
    if share <= params.RARE_SHARE * (1 if run.has_state else 2):
        return False
    if share > _GROSS_SHARE and run.is_extended:
        run.budget *= 2
    if run.elapsed > run.budget:
        return True
    laps = LEAST_LAPS + 1
    if share > _GROSS_SHARE and run.reads_a_clock:
        run.take(sys.maxsize, params.EXTENDED_RUN_SECONDS)
    elif share > _GROSS_SHARE and run.has_state:
        run.take_up_to(laps * min(len(run.times), params.RAREST_PERIOD))
    if run.has_state:
        run.take_up_to(laps * params.LONGEST_PERIOD)
    elif LEAST_LAPS * 2 * statistics.median(run.times) < params.RARE_COST_SECONDS:
        run.take_up_to(laps * params.LONGEST_PERIOD, params.RARE_COST_SECONDS)
    return True


def _rare_cost(run: LongRun, conditions: Conditions) -> RareCost:
    # The host spins while another tenant has the GPU, so there CPU time tells nothing.
    is_alone = conditions.device.device.type == "cpu" and not conditions.comm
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


def _settled(run: LongRun, conditions: Conditions, expected: MeanMetrics | None) -> float:
    """The time of the path that calls have settled into, over that of the first call's path."""
    on_any_rank = conditions.on_any_rank
    if run.has_ended or not on_any_rank(run.state.counts):
        return 1.0
    run.take_up_to(_PATH_BATCHES + 1)
    later = statistics.median(run.times[-_PATH_BATCHES:])
    lines = [run.lines_in_a_batch() for _ in range(3)]
    run.restart()
    first_lines = run.lines_in_a_batch()
    usual = statistics.median(lines)
    runs_other_lines = on_any_rank(lines.count(int(usual)) > 1 and usual != first_lines)
    # A path that the baseline has is always timed, so that no threshold can flip its metric.
    is_known = bool(expected and expected.settled not in (None, 1))
    is_far_quicker = later * params.GROSS_RATIO < run.times[0]
    if run.has_ended or not on_any_rank(runs_other_lines or is_known or is_far_quicker):
        return 1.0
    for _ in range(_PATH_BATCHES):
        run.restart()
        run.take(1)
    firsts = run.times[-_PATH_BATCHES:]
    ratio = later / statistics.median(firsts)
    if is_known or later * params.GROSS_RATIO < min(firsts):
        return ratio
    return ratio if runs_other_lines and max(ratio, 1 / ratio) > params.SPIKE else 1.0
