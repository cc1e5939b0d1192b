"""The runs' figures, as Markdown tables."""

import collections
import math
import statistics

from .models import MODELS


def share(count, total):
    """With Wilson's 95% interval."""
    z, rate = 1.96, count / total
    middle = (rate + z**2 / (2 * total)) / (1 + z**2 / total)
    half = z * math.sqrt(rate * (1 - rate) / total + z**2 / (4 * total**2)) / (1 + z**2 / total)
    low, high = max(0, middle - half), min(1, middle + half)
    return f"{count}/{total} = {rate:.1%} ({low:.1%} to {high:.1%})"


def _machine(run):
    return "neighbour" if run["busy"] else "quiet"


def _planted(loss):
    return 0 if isinstance(loss, str) else loss


def verdict_table(runs):
    tallies = collections.defaultdict(collections.Counter)
    for run in (run for run in runs if run["tool"] != "update"):
        for (name, loss, _), verdict in zip(run["cases"], run["verdicts"], strict=True):
            tool = f"{run['tool']}, {'models' if name in MODELS else 'kernels'}"
            tallies[tool, run["busy"], _machine(run), _planted(loss)][verdict] += 1
    yield "| tool | machine | planted loss | regressed | inconclusive |\n|---|---|---|---|---|"
    for (tool, _, machine, loss), tally in sorted(tallies.items()):
        failed, unclear = (share(tally[v], tally.total()) for v in ("regressed", "inconclusive"))
        yield f"| {tool} | {machine} | {f'{loss}%' if loss else 'none'} | {failed} | {unclear} |"


def clean_run_table(runs):
    groups = collections.defaultdict(list)
    for run in runs:
        is_unchanged = not any(_planted(loss) for _, loss, _ in run["cases"])
        if is_unchanged and run["tool"] != "update":
            groups[run["tool"], _machine(run), len(run["cases"])].append(run)
    yield "| tool | machine | cases | red runs | seconds a run | seconds a case |"
    yield "|---|---|---|---|---|---|"
    for (tool, machine, size), group in sorted(groups.items()):
        red = sum(not {"pass", "improved"}.issuperset(run["verdicts"]) for run in group)
        seconds = statistics.mean(run["seconds"] for run in group)
        cells = (
            tool,
            machine,
            size,
            f"{red}/{len(group)}",
            f"{seconds:.1f}",
            f"{seconds / size:.2f}",
        )
        yield f"| {' | '.join(map(str, cells))} |"


def print_tables(runs):
    print("95% intervals in brackets. Times include pytest's start.\n")
    print(*verdict_table(runs), "", *clean_run_table(runs), sep="\n")
