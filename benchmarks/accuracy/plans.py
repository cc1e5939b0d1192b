"""Which runs are made. Each yields one dict for each pytest run."""

import random

from .changes import changes
from .kernels import HELD_OUT, KERNELS, STREAMING
from .models import MODELS
from .project import AGAINST

PEER_TOLERANCE = 10
# Losses of speed, in percent, at which a call takes 15% and 30% longer.
LONGER_BY_15 = 13.04
LONGER_BY_30 = 23.08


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


def _ten():
    """As a user's suite might have them: half of them stream more than a cache holds."""
    kinds = (STREAMING, 5), (KERNELS, 4), (MODELS, 1)
    return [name for kind, count in kinds for name in random.sample(list(kind), count)]


def catches(project, rounds):
    """Slowdowns that are committed, and that come with a package. Each round records afresh."""
    for _ in range(rounds):
        names = _ten()
        clean, slower = (cases(loss, kernels=names) for loss in (0, LONGER_BY_15))
        project.forget_baselines()
        yield _devperf(project, "update", False, clean, "--devperf-update")
        saved = dict(zip(names, project.peer(clean)[0], strict=True))
        yield _peer(project, False, clean, saved)
        yield _peer(project, False, slower, saved)
        yield _devperf(project, "stored", False, slower)
        project.install_dependency(LONGER_BY_30)
        run = _devperf(project, "stored, slower package", False, clean)
        yield run | {"cases": cases(LONGER_BY_30, kernels=names)}
        project.install_dependency(0)


def paired(project, rounds):
    """Paired runs, unchanged and with a loss of 10%."""
    for _ in range(rounds):
        names = _ten()
        for busy in (False, True):
            yield _devperf(project, "paired", busy, cases("bare", kernels=names), AGAINST)
        yield _devperf(project, "paired", False, cases(10, kernels=names), AGAINST)


def noise(project, rounds):
    """Recordings of unchanged code, which show how processes and whole runs differ."""
    chosen = cases("bare", kernels=[*list(KERNELS)[::3], *MODELS])
    for turn in range(3 * rounds):
        project.forget_baselines()
        options = "--devperf-update", "--devperf-processes=5", "--devperf-checks=time"
        yield _devperf(project, "recording", turn % 3 == 2, chosen, *options)


def tight(project, rounds):
    """The smallest loss that a paired run catches."""
    options = AGAINST, "--devperf-tolerance=1.5"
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
    yield _devperf(project, "paired", False, cases(0, 10), AGAINST)
    for _ in range(4 * rounds):
        yield _devperf(project, tool, False, cases(*[0] * 10), option)


def cost(project, rounds):
    """Clean runs with the default checks, in turns with runs that check only the time."""
    project.forget_baselines()
    yield _devperf(project, "update", False, cases(0), "--devperf-update")
    project.spread_baselines([project.baselines()[1]], repeats=2)
    for turn in range(3 * rounds):
        for mode, options in (("stored", ()), ("paired", (AGAINST,))):
            for checks in ("time", "default")[:: -1 if turn % 2 else 1]:
                option = f"--devperf-checks={checks}"
                yield _devperf(project, f"{mode}, {checks}", False, cases(0, 0), option, *options)


def red(project, rounds):
    """Whole runs as pull requests would see them: unchanged, and after harmless commits."""
    for _ in range(rounds):
        names = _ten()
        unchanged, reworded = (cases(kind, kernels=names) for kind in ("bare", "reworded"))
        project.forget_baselines()
        yield _devperf(project, "update", False, unchanged, "--devperf-update")
        for busy in (False, True):
            yield _devperf(project, "stored, unchanged", busy, unchanged)
        for busy in (False, True):
            for _ in range(3):
                project.commit(README=str(random.random()))
                yield _devperf(project, "stored, another file changed", busy, unchanged)
            yield _devperf(project, "stored, all ten reworded", busy, reworded)


_ALL = red, catches, paired, noise, tight, sharp, gpu, cost, changes
PLANS = {plan.__name__: plan for plan in _ALL}
