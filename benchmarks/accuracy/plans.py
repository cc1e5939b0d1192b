"""Which runs are made. Each yields one dict for each pytest run."""

import random

from .changes import changes
from .kernels import HELD_OUT, KERNELS

LOSSES = (5, 10, 20, 30)
PEER_TOLERANCE = 10


def cases(*losses, kernels=KERNELS):
    """Every kernel once for each loss."""
    return [[kernel, loss, repeat] for repeat, loss in enumerate(losses) for kernel in kernels]


def _devperf(project, tool, busy, chosen, *options):
    with project.neighbour(busy):
        record, seconds = project.devperf(chosen, *options)
    verdicts = [case["verdict"] for case in record["cases"]]
    return _run(tool, busy, chosen, verdicts, seconds) | {"record": record}


def _peer(project, busy, chosen, saved):
    with project.neighbour(busy):
        medians, seconds = project.peer(chosen)
    speeds = (saved[case[0]] / median for case, median in zip(chosen, medians, strict=True))
    verdicts = ["regressed" if speed < 1 - PEER_TOLERANCE / 100 else "pass" for speed in speeds]
    return _run("pytest-benchmark", busy, chosen, verdicts, seconds)


def _run(tool, busy, chosen, verdicts, seconds):
    return {"tool": tool, "busy": busy, "cases": chosen, "verdicts": verdicts, "seconds": seconds}


def stored(project, rounds):
    """Each round records afresh in quiet, and then the two tools take turns."""
    recordings = []
    for turn in range(rounds):
        project.forget_baselines()
        yield _devperf(project, "update", False, cases(0), "--devperf-update")
        recordings.append(project.baselines()[1])
        project.spread_baselines(recordings[-1:], repeats=6)
        saved = dict(zip(KERNELS, project.peer(cases(0))[0], strict=True))
        mixed = [[name, LOSSES[(index + turn) % 4], 0] for index, name in enumerate(KERNELS)]

        yield _devperf(project, "stored", False, cases(0))
        yield _peer(project, False, cases(0), saved)
        yield _devperf(project, "stored", False, cases(0))
        yield _devperf(project, "stored", False, mixed + cases(0, 20)[len(KERNELS) :])
        yield _peer(project, False, mixed, saved)
        for _ in range(3):
            yield _devperf(project, "stored", False, random.sample(cases(0), 10))

        yield _devperf(project, "stored", True, cases(0, 0, 0, 0))
        yield _peer(project, True, cases(0) if turn % 2 == 0 else mixed, saved)
        yield _devperf(project, "stored", True, mixed + cases(0, 30)[len(KERNELS) :])
    project.spread_baselines(recordings, repeats=40)
    yield _devperf(project, "stored", False, cases(*[0] * 40))


def paired(project, rounds):
    against = "--devperf-against=HEAD"
    project.forget_baselines()
    project.devperf(cases(0), "--devperf-update")
    for _ in range(rounds):
        yield _devperf(project, "stored, beside paired", False, cases(0))
        yield _devperf(project, "paired", False, cases(0), against)
        for busy in (False, True):
            yield _devperf(project, "paired", busy, cases(*[0] * (13 + busy)), against)
            yield _devperf(project, "paired", busy, cases(10, 10), against)


def tight(project, rounds):
    """The smallest loss that a paired run catches."""
    options = "--devperf-against=HEAD", "--devperf-tolerance=1.5"
    for _ in range(rounds):
        yield _devperf(project, "paired at 1.5%", False, cases(0, 3, kernels=HELD_OUT), *options)


def sharp(project, rounds):
    """A tolerance of 5%. Each round records afresh, and has 500 unchanged verdicts in 20 runs."""
    option, tool = "--devperf-tolerance=5", "stored at 5%"
    clean, slow = (cases(loss, kernels=HELD_OUT) for loss in (0, 10))
    for _ in range(rounds):
        project.forget_baselines()
        yield _devperf(project, "update", False, clean, "--devperf-update", option)
        for turn in range(22):
            yield _devperf(project, tool, False, slow if turn % 11 == 5 else clean, option)


def gpu(project, rounds):
    """For a GPU: a tolerance of 2.5%, losses of 5%, a paired run, and then the long clean run."""
    option, tool = "--devperf-tolerance=2.5", "stored at 2.5%"
    project.forget_baselines()
    yield _devperf(project, "update", False, cases(0), "--devperf-update", option)
    project.spread_baselines([project.baselines()[1]], repeats=40)
    yield _devperf(project, tool, False, cases(5, 0), option)
    yield _devperf(project, "paired", False, cases(0, 10), "--devperf-against=HEAD")
    for _ in range(4 * rounds):
        yield _devperf(project, tool, False, cases(*[0] * 10), option)


def cost(project, rounds):
    """Clean runs with the default checks, in turns with runs that check only the time."""
    project.forget_baselines()
    yield _devperf(project, "update", False, cases(0), "--devperf-update")
    project.spread_baselines([project.baselines()[1]], repeats=2)
    for turn in range(3 * rounds):
        for mode, options in (("stored", ()), ("paired", ("--devperf-against=HEAD",))):
            for checks in ("time", "default")[:: -1 if turn % 2 else 1]:
                option = f"--devperf-checks={checks}"
                yield _devperf(project, f"{mode}, {checks}", False, cases(0, 0), option, *options)


def unchanged(project, rounds):
    """A thousand verdicts in quiet, and as many beside the neighbour."""
    project.forget_baselines()
    yield _devperf(project, "update", False, cases(0), "--devperf-update")
    project.spread_baselines([project.baselines()[1]], repeats=40)
    for busy in (True, False):
        yield _devperf(project, "stored", busy, cases(*[0] * 40))


def red(project, rounds):
    """Whole runs of ten unchanged kernels, as a project's pull requests would see them."""
    against = "--devperf-against=HEAD"
    for _ in range(rounds):
        chosen = random.sample(cases(0), 10)
        project.forget_baselines()
        yield _devperf(project, "update", False, chosen, "--devperf-update")
        for busy in (False, True):
            for _ in range(10):
                yield _devperf(project, "stored", busy, chosen)
            for _ in range(4):
                yield _devperf(project, "paired", busy, chosen, against)


PLANS = {
    plan.__name__: plan
    for plan in (red, stored, paired, tight, sharp, gpu, cost, unchanged, changes)
}
