"""The right call is measured whatever the test sets up around it, or the run says that it isn't."""

import sys

import pytest
import releases


@pytest.mark.parametrize(
    "freeze",
    [
        "freezegun.freeze_time('2024-03-01')",
        "freezegun.freeze_time('2024-03-01', auto_tick_seconds=60)",
        "mock.patch.multiple('time', perf_counter=float, monotonic=float, process_time=float)",
    ],
    ids=["frozen", "ticking", "mocked"],
)
def test_the_real_clock_is_used(project, freeze):
    project.write(f"""
        import freezegun, time
        from unittest import mock

        def test_it(devperf):
            with {freeze}:
                devperf(time.sleep, 0.002)
    """)
    (project.path / "pytest.ini").write_text("[pytest]\ndevperf_peak = 10\ndevperf_device = cpu")
    [case] = project.run("--devperf", "--timeout=100", process="forked").cases
    assert 1000 < case["row"]["Avg latency(us)"] < 30e6


def test_a_thread_count_that_a_test_or_its_fixture_sets_holds_for_that_test(project):
    project.write("""
        def threaded(): spend(1000 * torch.get_num_threads())

        @pytest.fixture(scope="class")
        def three():
            torch.set_num_threads(3)

        def test_own(devperf):
            torch.set_num_threads(2)
            devperf(threaded)

        @pytest.mark.usefixtures("three")
        class TestWider:
            def test_first(self, devperf): devperf(threaded)
            def test_second(self, devperf): devperf(threaded)

        def test_next(devperf): devperf(threaded)
        torch.set_num_threads(5)
    """)
    result = project.run("--devperf")
    assert [case["row"]["Avg latency(us)"] for case in result.cases] == [2000, 3000, 3000, 1000]
    assert "measured with the threads that the test has set" in result.cases[0]["notes"]
    assert "A module sets 5 threads when it is imported" in result.text


def test_compiling_is_not_repeated_or_else_the_case_says_so(project):
    project.write("""
        def test_it(devperf):
            compiled = torch.compile(lambda x: x.sin() + 1, backend="eager")
            compiled(X)
            with torch.compiler.set_stance("fail_on_recompile"):
                devperf(compiled, X)

        @pytest.mark.parametrize("steps", [1, 0])
        def test_optimizer(devperf, steps):
            torch.compiler.reset()
            weight = torch.nn.Parameter(torch.ones(4))
            weight.grad = torch.ones(4)
            step = torch.compile(torch.optim.Adam([weight]).step, backend="eager")
            [step() for _ in range(steps)]
            devperf(lambda: (step(), spend(9000)))
    """)
    result = project.run("--devperf-threads=3", "-Wignore", process="forked")
    assert (result.ret, result.verdicts) == (1, ["new", "new", "error"])
    assert "torch.compile compiles them again" in result.cases[2]["reason"]


def test_a_test_that_asks_for_the_fixture_at_run_time_is_measured(project):
    project.write("def gate(request): return request.getfixturevalue('devperf')", "helpers.py")
    project.write("""
        import helpers

        @pytest.fixture
        def timer(request):
            return request.getfixturevalue("bench" + "mark")

        def test_itself(request): request.getfixturevalue("devperf")(kernel, X)
        def test_by_a_fixture(timer): timer(kernel, X)
        def test_by_a_helper(request): helpers.gate(request)(kernel, X)
        def test_plain(request): assert request.node
    """)
    project.run("--devperf-update").assert_outcomes(passed=3, deselected=1)
    result = project.run("--devperf", SLOWDOWN=2)
    assert [case["reason"].count("in 2 processes") for case in result.cases] == [1, 1, 1]


SPENT = """
    def test_it(devperf):
        devperf(lambda batches: [kernel(x) for x in batches], {batches})
"""


def test_a_case_whose_repeats_do_other_work_is_never_recorded_and_never_passes(project):
    project.write(SPENT.format(batches="iter([X])"))
    update = project.run("--devperf-update")
    assert (update.ret, update.verdicts, project.baseline_file.exists()) == (
        1,
        ["error"],
        False,
    )
    assert "not recorded: its repeats do other work" in update.text
    gate = project.run("--devperf-allow=new,inconclusive")
    assert (gate.ret, gate.verdicts) == (1, ["error"])
    assert "args[0] has run out. Give each call the same input" in gate.text


def test_a_repeat_that_raises_has_no_traceback_of_ours(project):
    project.write("def test_it(devperf): devperf(next, iter([X]))")
    result = project.run("--devperf")
    assert (result.ret, result.verdicts) == (1, ["error"])
    assert "the first call worked, and a repeat raised StopIteration" in result.text
    assert "pytest_devperf/" not in result.text


DISTRIBUTED = """
    import copy, torch.distributed as dist
    import torch.distributed._functional_collectives as functional
    from measuring import Log
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
    pytestmark = pytest.mark.devperf(group=2)

    def trainer(wrap, log):
        torch.manual_seed(0)
        model = wrap(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)))
        optimizer, x = torch.optim.AdamW(model.parameters(), lr=0.1), torch.ones(2, 8)

        def step():
            (loss := model(x).square().sum()).backward()
            optimizer.step()
            optimizer.zero_grad()
            log.add(float(loss))
            spend(4000)

        return step, model

    def sharded(model):
        for part in (*model, model):
            fully_shard(part, mesh=init_device_mesh("cpu", (2,)))
        return model

    @pytest.mark.parametrize("wrap", [torch.nn.parallel.DistributedDataParallel, sharded])
    def test_step(devperf, wrap):
        (once, twin), (step, model) = trainer(wrap, expected := Log()), trainer(wrap, log := Log())
        once()
        devperf(step)
        assert len(log.all) > 5 and set(log.all[-5:]) == set(expected.all)
        once(), step()
        assert log.all[-1] == expected.all[-1] != expected.all[0]

    @torch.no_grad()
    def test_sharded_inference(devperf):
        model, x = trainer(sharded, Log())[1], torch.ones(2, 8)
        assert torch.equal(devperf(lambda: (spend(4000), model(x))[1]), model(x))

    def test_dtensor(devperf):
        x = distribute_tensor(torch.ones(4), init_device_mesh("cpu", (2,)), [Shard(0)])
        devperf(lambda x: (spend(4000), x.mul_(2)), x)
        assert (x.to_local() == 2).all()

    def late(collective):
        spend(4000)
        if dist.get_rank():
            __import__("time").sleep(0.005)
        return collective()

    def test_handle(devperf):
        log, x = Log(), torch.ones(4)
        devperf.configure(setup=lambda: log.all and log.add(log.all[-1].is_completed()))
        start = lambda: log.add(dist.all_reduce(x, async_op=True)) or log.all[-1]
        assert isinstance(devperf(late, start), dist.Work)
        assert False not in log.all

    def test_functional(devperf):
        log, x, registry = Log(), torch.ones(4), torch._C._distributed_c10d
        devperf.configure(setup=lambda: log.add(registry._get_work_registry_size()))
        y = devperf(late, lambda: functional.all_reduce(x, "sum", dist.group.WORLD))
        assert isinstance(y, functional.AsyncCollectiveTensor) and (y == 2).all()
        assert set(log.all) == {0}
"""


@releases.shards_on_a_cpu
def test_ddp_fsdp_and_asynchronous_collectives(project):
    project.write(DISTRIBUTED)
    result = project.run("--devperf-max-time=0.05", "--devperf-link-peak=1", "-Wignore")
    assert (result.ret, result.verdicts) == (0, ["new"] * 6)


def test_a_path_that_calls_settle_into_is_judged_too(project):
    project.write("""
        class Runner:
            calls = 0

            def __call__(self, x):
                self.calls += 1
                spend(5000 if self.calls <= 3 else 500 * float(os.environ.get("LATER", 1)))
                return x

        def test_it(devperf): devperf(Runner(), X)
        def test_warmed(benchmark): benchmark.pedantic(Runner(), (X,), warmup_rounds=3)
    """)
    project.run("--devperf-update")
    assert project.run("--devperf").verdicts == ["pass"] * 2
    result = project.run("--devperf", LATER=6)
    assert result.verdicts == ["regressed"] * 2
    assert "later calls take another path" in result.text


def test_any_state_may_lead_to_the_later_path(project):
    project.write("""
        import types
        import numpy as np

        def by_a_name(state):
            state.stage = {"cold": "warm", "warm": "hot", "hot": "hot"}[state.stage]
            return state.stage == "hot"

        def by_a_float(state):
            state.weight /= 2
            return state.weight < 0.2

        def by_a_function(state):
            state.next = {str: int, int: bool, bool: bool}[state.next]
            return state.next is bool

        def by_an_array(state):
            state.count += 1
            return state.count[0] > 2

        @pytest.mark.parametrize("is_hot", [by_a_name, by_a_float, by_a_function, by_an_array])
        def test_it(devperf, is_hot):
            state = types.SimpleNamespace(stage="cold", weight=1.0, next=str, count=np.zeros(1))
            later = 500 * float(os.environ.get("LATER", 1))
            devperf(lambda x: steady(x, [5000, later][int(is_hot(state))]), X)
    """)
    project.run("--devperf-update")
    assert project.run("--devperf").verdicts == ["pass"] * 4
    assert project.run("--devperf", LATER=6).verdicts == ["regressed"] * 4


def test_a_tensor_on_an_object_is_as_cold_as_one_in_a_closure(project):
    project.write("""
        import types

        def test_attribute(devperf):
            state = types.SimpleNamespace(x=torch.ones(512, 512))
            devperf(lambda state: spend(1000) or state.x.sum(), state)

        def test_closure(devperf):
            x = torch.ones(512, 512)
            devperf(lambda: spend(1000) or x.sum())
    """)
    descriptions = [case["measurement"]["description"] for case in project.run("--devperf").cases]
    assert [each["signature"]["cache"] for each in descriptions] == ["cold"] * 2


def test_the_html_report_says_what_to_install_before_anything_is_measured(project, monkeypatch):
    project.write("def test_it(devperf): devperf(kernel, X)")
    monkeypatch.setitem(sys.modules, "plotly", None)
    result = project.run("--devperf-html=report.html")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "this report needs plotly: pip install plotly" in result.text
