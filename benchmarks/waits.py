"""How long runs take beside pytest-benchmark's, and whether forks are independent witnesses."""

import math
import statistics

from .accuracy.models import MODELS
from .accuracy.plans import cases
from .accuracy.project import AGAINST, Project

TEN = "add", "gemv", "gemm", "softmax", "attention", "short_chain", "cat", "rms_norm", "mlp", "sort"


def waits(folder, rounds=3):
    project, ratios = Project(folder, "cpu"), {}
    clean, slow = ([[name, loss, 0] for name in TEN] for loss in ("bare", "twice"))
    models = [[name, "bare", 0] for name in MODELS]
    runs = {
        "an update": (clean, "--devperf-update"),
        "clean": (clean,),
        "all failing": (slow,),
        "all reworded": ([[name, "reworded", 0] for name in TEN],),
        "paired, clean": (clean, AGAINST),
        "paired, five models": (models, AGAINST),
    }
    for _ in range(rounds):
        project.forget_baselines()
        before = project.peer(clean)[1]
        seconds = {name: project.devperf(*run)[1] for name, run in runs.items()}
        peer = (before + project.peer(clean)[1]) / 2
        for name, own in seconds.items():
            ratios.setdefault(name, []).append((own / peer, own))
        yield f"pytest-benchmark: {peer:.1f} s"
    for name, own in ratios.items():
        ratio, seconds = statistics.median_low(own)
        yield f"{name}: {ratio:.2f} of pytest-benchmark's time ({seconds:.1f} s)"


def fork_spread(folder, rounds=3):
    """The SD between an update's processes, and between the levels of whole updates."""
    project, entries = Project(folder, "cpu"), {"forked": [], "spawned": []}
    for _ in range(rounds):
        for kind, recordings in entries.items():
            project.forget_baselines()
            options = ["--devperf-processes=5", *["--devperf-spawn"] * (kind == "spawned")]
            project.devperf(cases(0), "--devperf-update", "--devperf-checks=time", *options)
            recordings.append(project.baselines()[1])
    for kind, recordings in entries.items():
        spreads = [entry.spread_pct for each in recordings for entry in each.values()]
        between = [_level_sd([each[key] for each in recordings]) for key in recordings[0]]
        yield (
            f"{kind}: a median SD of {statistics.median(spreads):.2f}% between processes, and "
            f"{statistics.median(between):.2f}% between recordings"
        )


def _level_sd(entries):
    """Of one case's recorded times, corrected for the machine's state with their mean weights."""
    probes = entries[0].probes
    weights = {name: statistics.mean(e.probes[name].weight for e in entries) for name in probes}
    levels = (
        math.log(entry.latency_us)
        - sum(weights[name] * math.log(entry.probes[name].microseconds) for name in probes)
        for entry in entries
    )
    return 100 * statistics.stdev(levels)


BENCHMARKS = (waits, fork_spread)
