"""Scripts that use the real `triton.testing`, gated unchanged."""

import re

import pytest
from repositories import commit

pytest.importorskip("triton")

KERNELS = """
from virtual_machine import spend
COST = 1000
def fused(x):
    spend(COST)
    return x + 1
def eager(x):
    spend(3000)
    return x + 1
"""
SCRIPT = """
import argparse, torch, triton
import kernels
DEVICE = triton.runtime.driver.active.get_active_torch_device()

@triton.testing.perf_report(triton.testing.Benchmark(
    x_names=["M", "N"], x_vals=[256, (128, 1024)], line_arg="provider",
    line_vals=["fused", "eager"], line_names=["Fused", "Eager"], plot_name="add", args={},
))
def bench(M, N, provider):
    x, fn = torch.ones(M, N, device=DEVICE), getattr(kernels, provider)
    return triton.testing.do_bench(lambda: fn(x), quantiles=[0.5, 0.2, 0.8])

if __name__ == "__main__":
    argparse.ArgumentParser().parse_args()
    bench.run(show_plots=True, print_data=True, save_path="plots")
"""
POINTS = [f"add[{x}-{p}]" for x in ("M=256-N=256", "M=128-N=1024") for p in ("fused", "eager")]


@pytest.fixture
def scripts(project):
    def write(cost):
        project.write(KERNELS.replace("1000", str(cost)), "bench/kernels.py", header="")

    project.write("def test_other(devperf): devperf(steady, X)")
    project.write(SCRIPT, "bench/add.py", header="")
    write(1000)
    return write


def test_each_point_is_recorded_and_gated(project, scripts):
    result = project.run(
        "--devperf-script=bench", "--devperf-update", "--devperf-processes=2", "-s"
    )
    assert result.ret == 0
    assert [case["id"] for case in result.cases] == [f"bench/add.py::script::{p}" for p in POINTS]
    assert {entry["processes"] for entry in project.baselines().values()} == {2}
    assert "128  1024  1.0  3.0" in result.text
    assert sorted(path.name for path in (project.path / "bench").iterdir()) == [
        "add.py",
        "kernels.py",
    ]
    assert not (project.path / "plots").exists()
    scripts(1500)
    result = project.run("--devperf-script=bench/add.py")
    assert (result.ret, result.verdicts) == (1, ["regressed", "pass"] * 2)
    assert "in 2 processes" in result.cases[2]["reason"]
    assert project.run("--devperf").record["gone"] == []


def test_a_paired_run_gives_each_side_its_own_modules(project, scripts):
    commit(project)
    scripts(1500)
    result = project.run("--devperf-script=bench", "--devperf-against=HEAD")
    assert result.verdicts == ["regressed", "pass"] * 2


def test_a_case_is_named_after_its_provider_wherever_it_comes(project):
    script = """
        from triton.testing import do_bench
        def fused(x): return steady(x, 1000)
        def naive(x): return steady(x, 3000)
        def speed(forward):
            def full(): forward()
            do_bench(full)
        def by_name(provider, x):
            speed(lambda: steady(x, 500 if provider == "own" else 2000))
        step = int(os.environ.get("STEP", 1))
        for layer in [fused, naive][::step]:
            speed(lambda: layer(X))
        for provider, dtype in [("own", torch.half), ("torch", torch.float)][::step]:
            by_name(provider, X.to(dtype))
    """
    project.write(script, "bare.py")
    cases = project.run("--devperf-script=bare.py", "--devperf-update").cases
    names = [case["id"].rpartition("::")[2] for case in cases]
    assert [name.partition("[")[0] for name in names[:2]] == ["full.fused", "full.naive"]
    assert "provider=own" in names[2]
    assert project.run("--devperf-script=bare.py", STEP=-1).verdicts == ["pass"] * 4


def test_the_timers_arguments_keep_their_meaning(project):
    script = """
        from triton.testing import do_bench, do_bench_cudagraph
        import types
        x, log = torch.ones(256, 1024, requires_grad=True), types.ModuleType("log")
        x.grad, log.seen = torch.ones_like(x), set()
        y = x * 2
        def backward():
            log.seen.add(x.grad is None)
            spend(500)
            y.backward(X, retain_graph=True)
        assert do_bench(backward, 5, 20, [x]) == pytest.approx(0.5)
        assert log.seen == {True}
        assert do_bench(lambda: steady(X), quantiles=[0.5]) == 1
        assert do_bench(lambda: steady(X), quantiles=(0.2, 0.8), return_mode="all") == [1, 1]
        assert set(do_bench_cudagraph(lambda: X.add(spend(2000) or 1), return_mode="all")) == {2}
    """
    project.write(script, "bare.py")
    result = project.run("--devperf-script=bare.py")
    assert result.ret == 0
    names = [case["id"].rpartition("::")[2].replace("[256x1024]", "") for case in result.cases]
    assert names == ["backward", "steady", "steady #2", "spend.add"]
    assert result.cases[1]["work"]["read_bytes"] == 1 << 20


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import triton  # do_bench", "it measured nothing"),
        ("import sys; sys.exit(2)  # do_bench", "it exited with 2"),
        ("def broken(:  # do_bench", "it raised SyntaxError"),
        ("import triton; triton.testing.do_bench(lambda: 1 / 0)", "it raised ZeroDivisionError"),
    ],
)
def test_a_script_that_fails_is_an_error_of_its_own(project, scripts, source, reason):
    project.write(source, "bench/a.py", header="")
    result = project.run("--devperf-script=bench")
    result.assert_outcomes(failed=1, passed=1)
    assert (result.verdicts[0], result.verdicts[-4:]) == ("error", ["new"] * 4)
    assert result.cases[0]["reason"].startswith(reason)


def test_a_folders_helpers_are_not_run_and_two_may_share_a_name(project):
    for folder, cost in (("a", 1000), ("b", 2000)):
        helper = f"import triton\ndef run(): triton.testing.do_bench(lambda: steady(X, {cost}))"
        project.write(helper, f"bench/{folder}/timing.py")
        project.write("from timing import run\nrun()", f"bench/{folder}/main.py")
    result = project.run("--devperf-script=bench")
    assert [case["row"]["Avg latency(us)"] for case in result.cases] == [1000, 2000]
    assert "holds no .py file that uses" in project.run("--devperf-script=pytest.ini").text


AUTOTUNED = """
import triton
from triton.runtime.autotuner import Autotuner

def launch(x, BLOCK, **meta):
    spend(BLOCK)

class Kernel:
    fn, run, arg_names = staticmethod(launch), staticmethod(launch), ["x"]

def noisy_timer(call, quantiles):
    # Left alone, each worker would choose the other configuration.
    return [next(TIMES)] * 3

TIMES = iter([2, 1] if in_worker() != bool(os.environ.get("FLIP")) else [1, 2])
CONFIGS = [triton.Config({"BLOCK": size}) for size in (1000, 2000)]
TUNER = Autotuner(Kernel(), ["x"], CONFIGS, [], None, None, do_bench=noisy_timer)

def test_it(devperf):
    devperf(lambda x: TUNER.run(x), X)
"""


def test_a_sides_processes_share_the_autotuners_choice_and_a_change_is_named(project):
    project.write(AUTOTUNED)
    project.run("--devperf-update", "--devperf-processes=3")
    [entry] = project.baselines().values()
    assert (entry["latency_us"], entry["processes"]) == (1000, 3)
    result = project.run("--devperf", FLIP=1)
    assert result.verdicts == ["regressed"]
    assert re.search(
        r"chose [(]BLOCK=2000 .* for launch, and had chosen [(]BLOCK=1000", result.text
    )
    commit(project)
    result = project.run("--devperf-against=HEAD", FLIP=1)
    assert (
        result.cases[0]["other_side"]["description"]["trace"]["choices"]["launch"][:10]
        == "BLOCK=1000"
    )


def test_a_script_inside_a_named_folder_is_gated_or_refused(project):
    source = "import triton.testing\ntriton.testing.do_bench(lambda: kernel(X))"
    project.write("def test_it(devperf): devperf(kernel, X)", "perf/test_it.py")
    project.write(source, "perf/bench.py")
    assert project.run("perf", "--devperf-script=perf/bench.py").verdicts == ["new", "new"]
    project.write(source, "perf/build/bench.py")
    result = project.run("perf", "--devperf-script=perf/build/bench.py")
    assert result.verdicts == ["new", "new"] or "pytest ignores" in result.text  # by its version
