"""The plan that gates the corpus of real changes, and its table."""

import collections

from .corpus import CHANGES, HALVES
from .project import AGAINST
from .tables import share

OPTIONS = ("--devperf-checks=default,syncs",)


def changes(project, rounds):
    """Each round records the code before the changes, and then gates it with and without them."""
    names = list(CHANGES)
    for _ in range(rounds):
        project.forget_baselines()
        project.corpus(False, *OPTIONS, "--devperf-update")
        for tool, options in (("stored", ()), ("paired", (AGAINST,))):
            for applied, busy in ((True, False), (False, False), (False, True)):
                with project.neighbour(busy):
                    record, seconds = project.corpus(applied, *OPTIONS, *options)
                verdicts = [case["verdict"] for case in record["cases"]]
                run = {"tool": tool, "busy": busy, "applied": applied, "seconds": seconds}
                yield run | {"cases": names, "verdicts": verdicts, "record": record}


def change_table(runs):
    tallies, wrong = collections.defaultdict(collections.Counter), []
    for run in runs:
        for name, case in zip(run["cases"], run["record"]["cases"], strict=True):
            check = CHANGES[name].check if run["applied"] else None
            half = next(half for half, own in HALVES.items() if name in own)
            kind = f"{half}, {'harmful' if check else 'harmless'}"
            if not run["applied"]:
                kind = "unchanged, " + ("neighbour" if run["busy"] else "quiet")
            failed = case["verdict"] not in ("pass", "improved")
            tallies[run["tool"], kind][failed] += 1
            if failed != bool(check):
                wrong.append(
                    f"- {run['tool']}, {kind}: {name} is {case['verdict']}: {case['reason']}"
                )
    yield "| comparison | changes | failed |\n|---|---|---|"
    for (tool, kind), tally in sorted(tallies.items()):
        yield f"| {tool} | {kind} | {share(tally[True], tally.total())} |"
    yield from ["", "Wrong verdicts:", *wrong] if wrong else ()
