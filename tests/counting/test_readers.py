"""Counts and memory are pure functions of a trace."""

import subprocess
import sys

from pytest_devperf import TARGETS
from pytest_devperf.counting.counts import counts_of, unpriced_costs
from pytest_devperf.counting.memory import memory_of
from pytest_devperf.counting.prices import CPU, prices_of
from pytest_devperf.records.source import Line
from pytest_devperf.records.trace import (
    Allocation,
    CallSite,
    Collective,
    Copy,
    Free,
    HostWork,
    Launch,
    Trace,
    View,
    Wait,
)

H100 = TARGETS["h100"]
FIRST, SECOND = (CallSite(module, Line("model.py", 7)) for module in (1, 2))
PATHS = {1: "layers.0", 2: "layers.1"}


def test_the_counts_are_the_sums_of_the_events():
    events = [
        HostWork(FIRST, python_calls=10),
        View(FIRST, "aten::t"),
        Launch(FIRST, "aten::mm", bytes=10_000, flops=100_000, dtype="float32", shape=(4, 4)),
        Collective(FIRST, "c10d::allreduce_", "allreduce", "float32", bytes=64),
        Wait(FIRST, "aten::item"),
    ]
    counts = counts_of(Trace(events, PATHS), CPU)
    assert (counts.operators, counts.views, counts.python_calls, counts.syncs) == (1, 1, 10, 1)
    assert (counts.bytes, counts.flops_by_dtype) == (10_000, {"float32": 100_000})
    assert counts.collectives["allreduce"].bytes == 64
    assert counts.cost_us == 10 * 0.2 + 1 + (2 + 1 + 2) + 100


def test_like_layers_share_a_call_site():
    events = [Launch(site, "aten::exp", bytes=8, shape=(2,)) for site in (FIRST, SECOND)]
    [site] = counts_of(Trace(events, PATHS), CPU).sites
    assert (site.module, site.line, site.operators, site.shape) == (
        "layers.*",
        "model.py:7",
        2,
        "[2]",
    )


def test_a_target_prices_a_copy_by_its_link_and_a_replay_without_its_launch():
    prices = prices_of(H100, "cuda")
    copy = Copy(FIRST, "aten::copy_", bytes=0, link_bytes=25_000_000)
    replayed = Launch(FIRST, "ours::mix", bytes=0, is_replayed=True, is_priced=False)
    assert counts_of(Trace([copy]), prices).cost_us == 5 + 1000
    assert unpriced_costs(Trace([copy, replayed]), prices) == {"ours::mix": 1}


def test_the_peak_has_what_is_live_at_that_moment():
    weights = Allocation(None, 0, 1000, kind="parameters")
    events = [
        Allocation(FIRST, 1, 100, "aten::exp", "float32", (25,), "activations"),
        Allocation(SECOND, 2, 50, "aten::sin", "float16", (25,), "temporaries"),
        Free(1, 100),
        Allocation(SECOND, 3, 200, "aten::mm", "float32", (50,), "activations"),
        Free(2, 50),
    ]
    memory = memory_of(Trace(events, PATHS, [weights]), H100)
    assert (memory.peak_bytes, memory.allocated_bytes, memory.use.before_bytes) == (250, 350, 1000)
    assert [each.operator for each in memory.use.holdings] == ["aten::mm", "aten::sin"]
    assert memory.use.by_kind == {"parameters": 1000, "activations": 200, "temporaries": 50}
    assert memory.use.activations == {"layers.*": 200}


def test_the_readers_need_no_torch():
    code = "import sys, pytest_devperf.counting.counts, pytest_devperf.counting.memory;"
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
