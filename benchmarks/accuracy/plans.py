"""Which runs are made. Each yields one dict for each pytest run."""

import random

from .changes import changes
from .kernels import HELD_OUT, KERNELS
from .models import MODELS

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


def catches(project, rounds):
    """Planted losses in all kernels and models. Each round records afresh, in quiet."""
    everything = [*KERNELS, *MODELS]
    clean, by_10, by_20, by_30 = (cases(loss, kernels=everything) for loss in (0, 10, 20, 30))
    for _ in range(rounds):
        project.forget_baselines()
        yield _devperf(project, "update", False, clean, "--devperf-update")
        saved = dict(zip(everything, project.peer(clean)[0], strict=True))
        yield _peer(project, False, clean, saved)
        yield _peer(project, False, by_20, saved)
        yield _devperf(project, "stored", False, by_20)
        yield _devperf(project, "stored", True, by_30)
        yield _devperf(project, "paired", False, by_10, "--devperf-against=HEAD")


def noise(project, rounds):
    """Recordings of unchanged code, which show how processes and whole runs differ."""
    chosen = cases("bare", kernels=[*list(KERNELS)[::3], *MODELS])
    for turn in range(3 * rounds):
        project.forget_baselines()
        options = "--devperf-update", "--devperf-processes=5", "--devperf-checks=time"
        yield _devperf(project, "recording", turn % 3 == 2, chosen, *options)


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
    quickly = "--devperf-processes=3"
    yield _devperf(project, "update", False, cases(0), "--devperf-update", quickly, option)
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


def red(project, rounds):
    """Whole runs of eight kernels and two models, unchanged, as pull requests would see them."""
    against = "--devperf-against=HEAD"
    for _ in range(rounds):
        names = [*random.sample(list(KERNELS), 8), *random.sample(list(MODELS), 2)]
        chosen = cases("bare", kernels=names)
        project.forget_baselines()
        yield _devperf(project, "update", False, chosen, "--devperf-update")
        for busy in (False, True):
            for _ in range(6):
                yield _devperf(project, "stored", busy, chosen)
            for _ in range(2):
                yield _devperf(project, "paired", busy, chosen, against)


PLANS = {plan.__name__: plan for plan in (red, catches, noise, tight, sharp, gpu, cost, changes)}
