"""Gate pairs of public releases. Run nothing else on the machine meanwhile.

A plain timing loop labels each case. Each pair is gated in both directions, so a speed-up that is
taken back counts as a regression.
"""

import argparse
import collections
import statistics
import tempfile
from pathlib import Path

from .pairs import PAIRS, ROUNDS
from .project import Project

TARGET = "--devperf-target=cpu"
LOOPS = 3


def label(ratio):
    """By the new time over the old. What lies between may pass or fail."""
    if ratio >= 1.15:
        return "15% slower or more"
    if ratio <= 1 / 1.15:
        return "faster"
    return "neutral" if ratio < 1.03 else "3 to 15% slower"


def loop_ratios(project, old, new):
    """The fastest of a few processes on each side, which take turns."""
    times = [collections.defaultdict(list), collections.defaultdict(list)]
    for _ in range(LOOPS):
        for own, releases in zip(times, (old, new), strict=True):
            project.use(releases)
            for name, seconds in project.loop().items():
                own[name].append(seconds)
    before, after = times
    return {name: min(after[name]) / min(before[name]) for name in before if name in after}


def gated(project, before, after, ratios, timed, baselines):
    """Yields the way of gating, the case's name, its ratio and its record."""
    stored = f"--devperf-baselines={baselines}"
    project.use(before)
    project.commit()
    project.gate(ratios, TARGET, stored, "--devperf-update")
    project.use(after)
    for name, case in project.gate(ratios, TARGET, stored).items():
        yield "counts alone", name, ratios[name], case
    for name, case in project.gate(timed, "--devperf-against=HEAD").items():
        yield "timed and paired", name, ratios[name], case


def one_round(project, number, scratch, is_timed):
    old, new = ([f"{p}=={pairs[number][i]}" for p, (_, pairs) in PAIRS.items()] for i in (0, 1))
    ratios = loop_ratios(project, old, new)
    back = {name: 1 / ratio for name, ratio in ratios.items()}
    # Back, only what differs is timed: the neutral cases would repeat the first direction.
    moved = [name for name, ratio in back.items() if max(ratio, 1 / ratio) >= 1.15]
    for way, sides, own, timed in (
        ("to", (old, new), ratios, ratios),
        ("from", (new, old), back, moved),
    ):
        baselines = scratch / f"{number}-{way}"
        for how, name, ratio, case in gated(
            project, *sides, own, timed if is_timed else (), baselines
        ):
            [release] = (
                r
                for r, (prefix, _) in zip(new, PAIRS.values(), strict=True)
                if name.startswith(prefix)
            )
            yield how, f"{name}, {way} {release}", ratio, case


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.releases", description=__doc__)
    parser.add_argument("cache", type=Path, help="a folder to install the releases in")
    parser.add_argument("--round", type=int, action="append", choices=range(ROUNDS))
    parser.add_argument("--counts-only", action="store_true")
    options = parser.parse_args()
    tallies = collections.defaultdict(list)
    waits = []
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as scratch:
        project = Project(Path(folder), options.cache.resolve())
        for number in options.round or range(ROUNDS):
            names = set()
            for how, what, ratio, case in one_round(
                project, number, Path(scratch), not options.counts_only
            ):
                failed = case["verdict"] not in ("pass", "improved")
                tallies[how, label(ratio)].append(failed)
                names.add(what.partition(",")[0])
                if failed != (ratio >= 1.15) and label(ratio) != "3 to 15% slower":
                    print(f"{how}: {what}, {ratio:.2f}×: {case['verdict']}: {case['reason']:.300}")
            stored = f"--devperf-baselines={scratch}/{number}-to"
            waits.append(project.seconds(names, TARGET, stored) / project.seconds(names))
    print("\n| gated by | by the loop | failed |\n|---|---|---|")
    for (how, kind), failures in sorted(tallies.items()):
        print(f"| {how} | {kind} | {sum(failures)}/{len(failures)} |")
    print(
        f"\nA run on the target takes {statistics.median(waits):.2f} times as long as plain pytest."
    )


main()
