"""The checks beside the time, through real pytest runs."""

import csv
import json

import pytest
import releases
from repositories import commit

from pytest_devperf.cli import main

LIBRARY = """
import collections, torch
from virtual_machine import spend
CHANGED = False

class Layer(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.calls, self.kept = CHANGED and kind, 0, []
        self.recent = collections.deque(maxlen=150)

    def forward(self, x):
        spend(1000)
        y = x + 1
        self.calls += 1
        if self.kind == "mean" and self.calls % 30 == 0:
            spend(30_000)
        if self.kind == "memory":
            y = y + 0
        if self.kind == "leak":
            self.kept.append(bytes(1 << 14))
        if self.kind == "syncs":
            y[0, 0].item()
        if self.kind == "harmless":
            self.recent.append(str(self.calls))
        return y
"""
KINDS = ["mean", "memory", "leak", "syncs", "harmless"]
TESTS = f"""
from library import Layer
@pytest.mark.parametrize("kind", {KINDS})
def test_layer(devperf, kind):
    devperf(Layer(kind), X[:64])
"""
CHECKS = "--devperf-checks=default,syncs"


def failed(case):
    return [finding["check"] for finding in case["findings"] if finding["verdict"] == "regressed"]


@pytest.fixture
def library(project):
    def write(changed):
        source = LIBRARY.replace("CHANGED = False", f"CHANGED = {changed}")
        project.write(source, "library.py", header="")

    project.configure("devperf_max_time = 1")
    project.write(TESTS)
    write(False)
    return write


def assert_each_check_fails_its_own(cases):
    assert list(map(failed, cases)) == [["mean"], ["memory"], ["leak"], ["syncs"], []]
    mean, memory, leak, syncs, _ = (case["reason"] for case in cases)
    assert mean.startswith("mean: a call takes 2 ms over a long run, and took 1 ms; a cost comes")
    assert "once in 30 calls" in mean
    assert "grew from 256 KiB to 512 KiB" in memory
    assert leak.startswith("leak: each call keeps 16.")
    assert leak.endswith("kept grows")
    assert syncs.endswith("1 time, and did 0 times; new: aten::item at library.py:23")


def test_stored_and_offline(project, library, tmp_path, capsys):
    before, after, judged = (tmp_path / f"{name}.json" for name in ("a", "b", "c"))
    before.write_text(json.dumps(project.run("--devperf-update", CHECKS).record))
    library(True)
    reports = "--devperf-markdown=out.md", "--junitxml=out.xml"
    result = project.run(CHECKS, *reports)
    assert_each_check_fails_its_own(result.cases)
    assert result.cases[0]["row"]["Avg latency(us)"] == 2000
    result.stdout.fnmatch_lines(
        [
            "Layer regressed: syncs: *",
            "To accept it: pytest --devperf-update *",
            '*@pytest.mark.devperf(checks="no-syncs")',
            "regressed * test_it.py::test_layer[[]memory]*",
        ]
    )
    assert "leak: each call keeps" in (project.path / "out.md").read_text()
    assert 'name="devperf.failed_checks" value="leak"' in (project.path / "out.xml").read_text()

    after.write_text(json.dumps(result.record))
    assert main(["compare", str(before), str(after), f"--csv={judged}"]) == 1
    rows = csv.DictReader(judged.read_text().splitlines())
    assert [row["failed_checks"] for row in rows] == [*KINDS[:-1], ""]
    assert main(["compare", str(before), str(after), "--checks=no-mean,no-memory,no-leak"]) == 1
    assert main(["compare", str(before), str(after), "--checks=time"]) == 0

    assert project.run("--devperf-update", CHECKS).ret == 0
    assert set(project.run(CHECKS).verdicts) == {"pass"}
    library(False)  # a gain must be kept, or the same loss could come back unseen
    assert project.run("--devperf-update-only=improved", CHECKS).verdicts[:4] == ["improved"] * 4
    library(True)
    assert list(map(failed, project.run(CHECKS, "-k", "syncs or mean").cases)) == [
        ["mean"],
        ["syncs"],
    ]


def test_paired(project, library):
    commit(project)
    library(True)
    assert_each_check_fails_its_own(project.run("--devperf-against=HEAD", CHECKS).cases)


def test_a_baseline_without_a_figure_is_not_judged_on_it_until_an_update(project, library):
    project.run("--devperf-update", "--devperf-checks=time")
    old = project.baselines()
    library(True)
    result = project.run(CHECKS)
    assert result.verdicts == ["pass"] * 5
    assert (
        "not judged on mean, leak, compile, work, memory, threads, syncs, whose metrics"
        in result.text
    )
    assert project.run("--devperf-checks=syncs").verdicts == ["new"] * 5
    library(False)
    project.run("--devperf-update", CHECKS)
    for key, entry in project.baselines().items():
        assert entry.pop("checks").keys() == {
            "mean",
            "memory",
            "leak",
            "compile",
            "work",
            "syncs",
            "threads",
        }
        assert entry | {"revision": 0} == old[key] | {"revision": 0}
    text = project.baseline_file.read_text()
    project.run("--devperf-update", "--devperf-checks=no-leak")
    assert project.baseline_file.read_text() == text


def test_selecting_checks(project):
    project.write("""
        def test_default(devperf): devperf(kernel, X)

        @pytest.mark.devperf(checks=["No_Mean"])
        def test_fewer(devperf):
            devperf.configure(checks="no-leak")
            devperf(kernel, X)
            assert not devperf.result or devperf.result.peak_memory_bytes >> 20 == 1

        @pytest.mark.devperf(checks="syncs", min_utilization=1)
        def test_own(devperf): devperf(kernel, X)
    """)
    project.run("--devperf-update")
    result = project.run("--devperf-checks=no-memory", SLOWDOWN=2)
    names = [[finding["check"] for finding in case["findings"]] for case in result.cases]
    others = ["work", "threads", "syncs"]
    assert names == [["time", "mean", "leak", *others], ["time", *others], ["floor", "syncs"]]
    assert result.verdicts == ["regressed", "regressed", "pass"]
    assert (
        "unknown check 'sync'; did you mean 'syncs'?" in project.run("--devperf-checks=sync").text
    )


COMPILED = """
import torch
from virtual_machine import spend
CHANGED = False

def broken(x):
    y = x.sin()
    if CHANGED:
        torch._dynamo.graph_break()
    return y.cos()

def looped(x):
    for _ in range(2):
        x = x.sin()
        if CHANGED:
            print(end="")
    return x

def shaped(x): return x + 1
def shared(x): return x + 2

class Counting(torch.nn.Module):
    calls = 0
    def forward(self, x):
        self.calls += CHANGED
        return x + 1

FUNCTIONS = {fn.__name__: torch.compile(fn, backend="eager") for fn in (broken, looped, shared)}
FUNCTIONS["shaped"] = torch.compile(shaped, backend="eager", dynamic=not CHANGED)
FUNCTIONS["removed"] = (lambda x: x) if CHANGED else torch.compile(lambda x: -x, backend="eager")
FUNCTIONS["counting"] = torch.compile(Counting(), backend="eager")
"""


@releases.counts_compiled_code
def test_compile(project):
    project.write("""
        from library import FUNCTIONS
        @pytest.mark.parametrize("name", ["broken", "looped", "shaped", "removed", "counting"])
        def test_compiled(devperf, name):
            for rows in (3, 5) * (name == "shaped"):
                FUNCTIONS[name](torch.ones(rows, 4))
            devperf(FUNCTIONS[name], torch.ones(8, 4))

        @pytest.mark.parametrize("rows", [3, 5, 7])
        def test_shared(devperf, rows): devperf(FUNCTIONS["shared"], torch.ones(rows, 4))
    """)
    project.write(COMPILED, "library.py", header="")
    project.run("--devperf-update", process="forked")
    # Which test compiles a shared function depends on those that ran before it.
    assert project.run("--devperf", "-k", "5 or 7", process="forked").verdicts == ["pass"] * 2
    project.write(COMPILED.replace("= False", "= True"), "library.py", header="")
    result = project.run("--devperf", process="forked")
    assert list(map(failed, result.cases)) == [["compile"]] * 5 + [[]] * 3
    broken, looped, shaped, removed, counting = (case["reason"] for case in result.cases[:5])
    assert "graph breaks rose from 0 to 1: library.py:9 (" in broken
    assert "graph_break" in broken
    assert "fall back to eager rose from 0 to 1: looped at library.py:12 (" in looped
    assert "recompiles rose from 0 to 2: shaped at library.py:19 (" in shaped
    assert "size mismatch at index 0" in shaped
    assert removed == "compile: it runs eagerly: graphs fell from 1 to 0"
    assert "recompiles rose from 1 to 2: the next call (self.calls == 1)" in counting
    assert "torch.__trace" not in result.text


def test_first_call_meets_a_new_process_and_empty_caches(project):
    project.write("""
        import functools, pathlib

        @functools.cache
        def build():
            cached = pathlib.Path(os.environ.get("TRITON_CACHE_DIR", "cache"))
            if not cached.exists():
                cached.mkdir()
                spend(100_000 * int(os.environ.get("CONFIGURATIONS", 1)))

        def tuned(x):
            build()
            return steady(x)

        def test_first(devperf): devperf(tuned, X)
        def test_second(devperf): devperf(tuned, X)
    """)
    checks = "--devperf-checks=time,first_call"
    project.run("--devperf-update", checks)
    assert [entry["checks"] for entry in project.baselines().values()] == [
        {"first_call": {"us": 101_000}}
    ] * 2
    assert project.run("--devperf", CONFIGURATIONS=3).ret == 0
    [case] = project.run(checks, "-k", "second", CONFIGURATIONS=3).cases
    assert case["reason"].startswith("first_call: it takes 301 ms in a new process with empty")
    assert len(case["measurement"]["further"]) == 3


def test_a_leak_on_one_rank_fails(project):
    project.write("""
        import torch.distributed as dist

        @pytest.mark.devperf(group=2, max_time=0.2)
        def test_step(devperf, comm):
            kept, leaks = [], comm.rank == 1 and "LEAK" in os.environ

            def step(x):
                dist.all_reduce(x)
                if leaks:
                    kept.append(bytes(1 << 16))
                spend(5000)

            devperf(step, torch.ones(16))
    """)
    project.run("--devperf-update")
    assert failed(project.run("--devperf", LEAK=1).cases[0]) == ["leak"]


def test_waits_that_cannot_be_counted_are_no_pass(project):
    project.write("""
        def shy(x):
            if "SHY" in os.environ and torch._C._len_torch_dispatch_stack():
                raise TypeError("no modes, please")
            return steady(x)

        def test_shy(devperf): devperf(shy, X)
    """)
    result = project.run("--devperf-update", CHECKS, SHY=1)
    assert "syncs couldn't be measured: watching its operators raised TypeError" in result.text
    project.run("--devperf-update", CHECKS)
    assert project.run(CHECKS, SHY=1).verdicts == ["error"]


def test_a_case_whose_time_no_check_judges_is_not_timed(project):
    project.write("""
        @pytest.mark.devperf(checks="memory")
        def test_it(devperf):
            size = int(os.environ.get("SIZE", 1))
            devperf(lambda x: steady(x, 4000 if in_worker() else 1000).repeat(size, 1), X)
    """)
    formats = [f"--devperf-{name}=out.{name}" for name in ("html", "markdown")]
    first = project.run("--devperf-update", "--devperf-processes=3", "--devperf-report=r", *formats)
    [entry] = project.baselines().values()
    assert (first.ret, "latency_us" in entry) == (0, False)
    assert first.cases[0]["row"]["Error"] == "not timed"
    assert project.run("--devperf", MACHINE=9).verdicts == ["pass"]
    assert project.run("--devperf", *formats, SIZE=2).verdicts == ["regressed"]


def test_an_untimed_update_keeps_the_time_and_a_timed_run_needs_one(project):
    project.write("def test_it(devperf): devperf(kernel, X)")
    untimed = "--devperf-update", "--devperf-checks=memory"
    project.run(*untimed)
    assert project.run("--devperf").verdicts == ["new"]
    project.run("--devperf-update")
    project.run(*untimed, SLOWDOWN=2)
    assert project.run("--devperf", SLOWDOWN=2).verdicts == ["regressed"]


@pytest.mark.parametrize("draw", ["int(torch.randint(16, 256, ()))", "random.randrange(16, 256)"])
def test_a_random_peak_is_judged_on_many_draws(project, draw):
    project.write(f"""
        import random
        def crop(x):
            spend(1000)
            return x[: {draw}].repeat(int(os.environ.get("COPIES", 1)), 1).sum()
        def test_it(devperf): devperf(crop, X)
    """)
    project.run("--devperf-update")
    assert [project.run("--devperf").verdicts for _ in range(4)] == [["pass"]] * 4
    assert project.run("--devperf", COPIES=2).cases[0]["reason"].startswith("memory:")


def test_a_peak_that_differs_by_process_is_judged_by_its_spread(project):
    project.write("""
        def test_it(devperf):
            rows = int(os.environ["OTHERS" if in_worker() else "FIRST"])
            devperf(lambda x: kernel(x[:rows]), X)
    """)
    project.run("--devperf-update", "--devperf-processes=3", FIRST=60, OTHERS=40)
    assert project.run("--devperf", FIRST=64, OTHERS=56).verdicts == ["pass"]
    assert project.run("--devperf", FIRST=256, OTHERS=200).verdicts == ["regressed"]


@pytest.mark.parametrize(("slowdown", "processes"), [(1, 1), (2, 2)])
def test_a_failure_that_is_certain_starts_no_process_unless_it_is_slower(
    project, slowdown, processes
):
    project.write("""
        def test_it(devperf):
            size = int(os.environ.get("SIZE", 1))
            devperf(lambda x: kernel(x).new_empty(size, 1 << 20), X)
    """)
    project.run("--devperf-update")
    [case] = project.run("--devperf", SIZE=2, SLOWDOWN=slowdown).cases
    assert case["verdict"] == "regressed"
    assert len(case["measurement"]["readings"]["picoseconds"]) == processes


def test_a_cache_in_place_that_stops_hitting_fails(project):
    project.write("""
        class Cached:
            def __init__(self): self.table, self.length = torch.zeros(256, 1024), 0
            def __call__(self, x):
                if self.length < len(x) or os.environ.get("MISS"):
                    self.table.copy_(kernel(x))
                    self.length = len(x)
                return steady(self.table[0], 100)
        def test_it(devperf): devperf(Cached(), X)
    """)
    project.run("--devperf-update")
    assert project.run("--devperf").verdicts == ["pass"]
    assert project.run("--devperf", MISS=1).verdicts == ["regressed"]
