"""Gating on counts: on a target, and as evidence in a timed run."""

import json

import forked
import pytest
import releases
from repositories import commit

TARGET = "--devperf-target=cpu"
LIBRARY = """
    def step(x):
        for _ in range(int(os.environ.get("PASSES", {passes}))):
            x = x.neg()
        return kernel(x).sum().item() if os.environ.get("SYNC") else kernel(x).sum()
"""
TEST = """
    from library import step
    def test_step(devperf): devperf(step, X)
"""


@pytest.fixture
def counted(project):
    project.write(LIBRARY.format(passes=10), "library.py")
    project.write(TEST)
    project.baseline_file = project.path / "baselines" / "target-cpu.json"
    return project


def test_a_target_times_nothing_and_starts_no_process(counted):
    recorded = counted.run(TARGET, "--devperf-update", MACHINE=1)
    [entry] = counted.baselines().values()
    assert set(entry) == {
        "signature",
        "processes",
        "probes",
        "software",
        "trace",
        "checks",
        "revision",
    }
    assert set(entry["software"]) == {"torch", "python"}
    same = counted.run(TARGET, "--devperf-threads=2", MACHINE=0.2)
    assert (same.ret, same.verdicts) == (0, ["pass"])
    assert same.cases[0]["counts"] == recorded.cases[0]["counts"]
    assert (same.cases[0]["target"], same.cases[0]["tolerance_pct"]) == ("cpu", 5)
    assert same.cases[0]["total_memory_bytes"] == same.cases[0]["peak_memory_bytes"] + (1 << 20)
    worse = counted.run(TARGET, PASSES=11)
    assert (worse.ret, worse.verdicts) == (1, ["regressed"])
    assert "operators 12 → 13" in worse.cases[0]["reason"]
    assert "aten::neg has 9.9% more cost at library.py:7" in worse.cases[0]["reason"]
    assert "To accept it: pytest --devperf-update --devperf-target=cpu" in worse.text
    assert counted.started == []
    assert counted.run(TARGET, PASSES=5).verdicts == ["improved"]


def test_a_case_on_a_target_builds_no_stopwatch(counted, monkeypatch):
    for part in ("Rotation", "Sampler"):
        monkeypatch.setattr(f"pytest_devperf.timing.engine.{part}", None)
    assert counted.run(TARGET, "--devperf-update").ret == 0
    assert counted.run("--devperf").verdicts == ["error"]


def test_small_costs_add_up_over_updates(counted):
    counted.run(TARGET, "--devperf-update", PASSES=50)
    verdicts = [counted.run(TARGET, "--devperf-update", PASSES=n).verdicts for n in (52, 54, 54)]
    assert verdicts == [["pass"], ["regressed"], ["pass"]]


def test_under_another_torch_a_higher_count_is_no_verdict(counted):
    counted.run(TARGET, "--devperf-update")
    text = counted.baseline_file.read_text()
    counted.baseline_file.write_text(text.replace('"torch": "', '"torch": "0.'))
    assert counted.run(TARGET).ret == 0
    result = counted.run(TARGET, PASSES=20)
    assert (result.ret, result.verdicts) == (1, ["inconclusive"])
    assert "no fault of the change (torch 0." in result.cases[0]["reason"]
    assert "--devperf-against=main" in result.text
    assert counted.run(TARGET, "--devperf-update", PASSES=20).ret == 0
    assert counted.run(TARGET, PASSES=30).verdicts == ["regressed"]


def test_a_paired_run_and_a_bisection_count_too(counted):
    commit(counted)
    for passes in (10, 11, 11):
        counted.write(
            LIBRARY.format(passes=passes) + f"    # {id(object())} {passes}", "library.py"
        )
        counted.write("", f"file{len(list(counted.path.iterdir()))}.py")
        commit(counted)
    assert counted.run(TARGET, "--devperf-against=HEAD~1", process="forked").verdicts == ["pass"]
    result = counted.run(TARGET, "--devperf-against=HEAD~2", process="forked")
    assert result.verdicts == ["regressed"]
    assert "again" not in result.text
    search = forked.run("pytest_devperf", "bisect", "HEAD~3", "HEAD", "--json=b.json", "--", TARGET)
    [step] = json.loads((counted.path / "b.json").read_text())["steps"]
    assert (search.returncode, "operators 12 → 13" in step["reason"]) == (0, True)


def test_unseeded_inputs_and_random_calls_count_alike_in_every_run(project):
    project.write("""
        import random
        LIMIT = torch.rand(())
        @pytest.fixture(scope="module")
        def values(): return torch.rand(4096)
        def test_first(devperf): devperf(lambda: X[: random.randrange(256)].exp())
        def test_mask(devperf, values):
            devperf(lambda noise: values[values + noise > LIMIT], torch.rand(4096))
    """)
    whole, again = (project.run(TARGET).cases for _ in range(2))
    [alone] = project.run(TARGET, "-k", "mask").cases
    assert [case["counts"] for case in whole] == [case["counts"] for case in again]
    assert alone["counts"] == whole[1]["counts"]


def test_every_kind_of_case_and_report_works_on_a_target(project):
    project.write("""
        from pytest_devperf import Step
        def test_benchmark(benchmark):
            benchmark(torch.exp, X)
            assert benchmark.stats.stats.mean >= 0
        def test_operator(devperf): devperf.op("gemm", [[8, 8], [8, 8]], "float32")
        def test_race(devperf): devperf.tune({"a": torch.exp, "b": lambda x: x.exp()}, X)
        def test_pipeline(devperf):
            devperf.pipeline([Step(lambda: X.exp(), stream="h2d"), Step(lambda: X.sin())])
        @pytest.mark.devperf(mode="backward", checks="time")
        def test_backward(devperf): devperf(torch.exp, X)
    """)
    outputs = "--devperf-html=r.html", "--devperf-markdown=r.md", "--devperf-report=rows"
    assert project.run(TARGET, "--devperf-update").ret == 0
    result = project.run(TARGET, *outputs)
    assert result.verdicts == ["pass"] * 5
    assert [case["counts"]["operators"] for case in result.cases[:4]] == [1, 1, 1, 2]
    assert "| cost |" in (project.path / "r.md").read_text()


def test_more_collectives_fail(project):
    project.write("""
        @pytest.mark.devperf(group=2)
        def test_it(devperf, comm):
            def reduce(x):
                for part in x.chunk(int(os.environ.get("PARTS", 1))):
                    torch.distributed.all_reduce(part)
            devperf(reduce, torch.zeros(1024))
    """)
    [case] = project.run(TARGET, "--devperf-update").cases
    assert case["counts"]["collectives"] == {"allreduce": {"calls": 1, "bytes": 4096}}
    assert [path.name for path in (project.path / "baselines").iterdir()] == ["target-cpu.json"]
    [case] = project.run(TARGET, PARTS=4).cases
    lead = "comm: 4 collectives, from 1; allreduce in float32 has grown at test_it.py:9;"
    assert case["reason"].startswith(lead)


def test_work_that_no_count_sees_is_not_judged(project):
    project.write("""
        def test_native(devperf): devperf(kernel, X, 50_000)
        def test_plain(devperf): devperf(torch.exp, X)
    """)
    result = project.run(TARGET, "--devperf-update")
    assert (result.ret, result.verdicts) == (1, ["inconclusive", "new"])
    assert "gate it in a timed run" in result.cases[0]["reason"]
    assert project.run(TARGET).ret == 1
    assert project.run(TARGET, "--devperf-allow=inconclusive", "--devperf-update").ret == 0
    assert project.run(TARGET, "--devperf-checks=no-work", "--devperf-update").ret == 0
    assert project.run(TARGET, "--devperf-checks=no-work").verdicts == ["pass"] * 2


@pytest.mark.parametrize("how", ["--devperf", TARGET])
def test_a_result_that_is_only_remembered_is_not_judged(project, how):
    project.write("""
        import functools

        remembering = functools.cache if os.environ.get("REMEMBER") else lambda fn: fn
        table = remembering(lambda size: kernel(X[:size], 100))
        squares = remembering(lambda x: kernel(x, 100))

        def spending(fn, argument):
            spend(1)
            return fn(argument)

        def test_by_a_number(devperf): devperf(spending, table, 256)
        def test_after_a_warm_up(devperf):
            squares(X)
            devperf(lambda: spending(squares, X))
        def test_its_own_argument(devperf): devperf(spending, lambda x: x, X)
    """)
    assert project.run(how, "--devperf-update").ret == 0
    result = project.run(how, REMEMBER=1)
    assert (result.ret, result.verdicts) == (1, ["inconclusive", "inconclusive", "pass"])
    assert "clear its cache" in result.cases[0]["reason"]
    assert project.run(how, "--devperf-update", REMEMBER=1).ret == 1


def test_a_model_inside_an_object_is_counted_whole(project):
    project.write("""
        class Encoder:
            def __init__(self): self.parts = {"model": torch.nn.Linear(1024, 1024, bias=False)}
            def encode(self, x): return self.parts["model"](x)
        def test_it(devperf): devperf(Encoder().encode, X[:1])
    """)
    [case] = project.run("--devperf").cases
    assert case["counts"]["bytes"] > 4 << 20 < case["work"]["read_bytes"]


@releases.counts_compiled_code
def test_compiled_code_is_counted_as_compiled(project):
    project.write("""
        def chain(x):
            assert torch.compiler.is_compiling() or os.environ.get("EAGER")
            return (x @ X.t()).sin().exp().tanh().cos()
        @pytest.mark.filterwarnings("ignore")
        def test_it(devperf): devperf(chain if os.environ.get("EAGER") else torch.compile(chain), X)
    """)
    [fused] = project.run(TARGET, "--devperf-update", process="forked").cases
    [eager] = project.run(TARGET, EAGER=1).cases
    assert (fused["counts"]["operators"], eager["counts"]["operators"]) == (2, 5)
    assert fused["counts"]["flops"] == eager["counts"]["flops"] > 0
    assert eager["verdict"] == "regressed"


@pytest.mark.parametrize(
    ("slowdown", "passes", "verdict"),
    [(1.07, 20, "regressed"), (1.07, 10, "pass"), (1, 20, "pass")],
)
def test_in_a_timed_run_a_higher_cost_fails_if_the_time_is_worse_at_all(
    counted, slowdown, passes, verdict
):
    counted.run("--devperf-update", "--devperf-processes=3")
    [case] = counted.run("--devperf", SLOWDOWN=slowdown, PASSES=passes).cases
    assert case["verdict"] == verdict
    assert case["reason"].startswith("7% slower: ") == (verdict == "regressed")


def test_a_new_sync_is_always_named_and_fails_where_gpus_matter(counted):
    counted.run("--devperf-update")
    counted.run(TARGET, "--devperf-update")
    named = counted.run("--devperf", SYNC=1)
    assert (named.ret, "aten::item at library.py:8" in named.text) == (0, True)
    assert "aten::item at library.py:8" in counted.run(TARGET, SYNC=1).cases[0]["notes"][0]
    assert counted.run(TARGET, "--devperf-checks=syncs", SYNC=1).verdicts == ["regressed"]
    counted.baseline_file.rename(counted.baseline_file.with_name("cuda-nvidia-h100.json"))
    assert counted.run("--devperf", SYNC=1).verdicts == ["regressed"]


@pytest.mark.parametrize("how", ["--devperf", TARGET])
def test_a_faster_call_may_hold_a_little_more(project, how):
    project.write("""
        def summed(x, extra=int(os.environ.get("EXTRA_KIB", 0))):
            room = torch.empty(extra << 8)
            if os.environ.get("FAST"):
                return kernel(x[:1], 200), room
            return [kernel(x[:1], 10).sum() for _ in range(100)], room
        def test_it(devperf): devperf(summed, X)
    """)
    if how == TARGET:  # where time outside of operators is unseen work
        project.monkeypatch.setenv("MACHINE", "0")
    project.run(how, "--devperf-update")
    assert project.run(how, EXTRA_KIB=256).verdicts == ["regressed"]
    assert project.run(how, FAST=1, EXTRA_KIB=65536).verdicts == ["regressed"]
    assert project.run(how, "--devperf-update", FAST=1, EXTRA_KIB=256).verdicts == ["improved"]
    assert project.run(how, FAST=1, EXTRA_KIB=256).verdicts == ["pass"]


@pytest.mark.parametrize(("period", "microseconds"), [(200, 5000), (1500, 200)])
def test_changed_code_gets_a_longer_look_for_rare_costs(project, period, microseconds):
    source = """
        class Cache:
            calls = 0
            def __call__(self, x):
                self.calls += 1
                {change}
                return steady(x, {microseconds})
        def test_it(devperf):
            cache = Cache()
            cache.calls = 1
            devperf(cache, X[:1])
    """
    project.write(source.format(change="", microseconds=microseconds))
    project.run("--devperf-update")
    rare = f"if self.calls % {period} == 0: spend({period * microseconds})"
    project.write(source.format(change=rare, microseconds=microseconds))
    [case] = project.run("--devperf").cases
    assert f"once in {period} calls" in case["reason"]
    assert case["verdict"] == "regressed"
    project.run("--devperf-update")
    assert project.run("--devperf").verdicts == ["pass"]


def test_a_target_takes_no_device(counted):
    result = counted.run(TARGET, "--devperf-device=cuda")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "a target needs no device" in result.text
