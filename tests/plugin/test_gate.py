"""Recording, judging and failing, through real pytest runs on the virtual clock."""

import gc
import json
import os
import shlex

import pytest
import torch

from pytest_devperf.devices import heap

TWO = """
    @pytest.mark.devperf(rerun=False)
    def test_kernel(devperf):
        assert devperf(kernel, X)[0, 0] == 2

    def test_steady(devperf):
        devperf(steady, X)

    def test_plain():
        assert "nothing" != "measured"
"""


@pytest.fixture
def recorded(project):
    project.write(TWO)
    assert project.run("--devperf-update").ret == 0
    return project


def test_without_the_flag_each_callable_runs_once(project):
    project.write("""
        def test_once(devperf):
            calls = []
            devperf(calls.append, 1)
            assert (calls, bool(devperf.result), devperf.results) == ([1], False, ())
            devperf.configure(name="second")
            assert devperf.op("exp", [[4]], torch.float32).shape == (4,)
    """)
    result = project.run()
    result.assert_outcomes(passed=1)
    assert "= devperf =" not in result.text


@pytest.mark.parametrize(("growing_calls", "microseconds"), [(200, 1000), (10**9, 4000)])
def test_a_growing_heap_is_waited_for_but_a_leak_is_measured(project, growing_calls, microseconds):
    project.write(f"""
        from virtual_machine import SteadyMemory

        pages = []

        def test_it(devperf, monkeypatch):
            monkeypatch.setattr(SteadyMemory, "pool_size", lambda self: len(pages) << 19)

            def allocating(x):
                if len(pages) < {growing_calls}:
                    pages.append(spend(3000))
                return steady(x)

            devperf(allocating, X)
    """)
    [case] = project.run("--devperf").cases
    assert case["row"]["Avg latency(us)"] == microseconds


def test_new_cases_pass_and_name_the_command(project):
    project.write(TWO)
    result = project.run("--devperf")
    result.assert_outcomes(passed=2, deselected=1)
    assert result.verdicts == ["new", "new"]
    assert "To record the new cases:\n  pytest --devperf-update-only=new" in result.text
    assert not project.baseline_file.exists()
    assert result.cases[0]["row"] == {
        "Dtype": "float32",
        "Tensor Shapes": [[256, 1024]],
        "Read IO Size(MB)": 1.0,
        "Write IO Size(MB)": 1.0,
        "Memory Size(MB)": 2.0,
        "Kernel bandwidth(GB/s)": 2.1,
        "Bandwidth Utilization(%)": 20.97,
        "Avg latency(us)": 1000.0,
        "QPS": 256000.0,
    }


@pytest.mark.parametrize(
    ("environment", "verdict", "change"),
    [
        ({}, "pass", 0),
        ({"SLOWDOWN": 1.08}, "pass", -7.41),
        ({"SLOWDOWN": 1.25}, "regressed", -20),
        ({"SLOWDOWN": 0.5}, "improved", 100),
        ({"MACHINE": 1.15}, "pass", 0),
        ({"MACHINE": 0.8, "SLOWDOWN": 2}, "regressed", -50),
        ({"MACHINE": 4}, "inconclusive", 0),
    ],
)
def test_verdicts(recorded, environment, verdict, change):
    result = recorded.run("--devperf", "-k", "kernel", **environment)
    assert (result.verdicts, result.ret) == ([verdict], int(verdict not in ("pass", "improved")))
    assert result.cases[0]["change_pct"] == pytest.approx(change, abs=0.05)
    assert result.cases[0]["detectable_pct"] >= 10


def test_a_failure_explains_itself_and_its_command_accepts_it(recorded):
    recorded.baseline_file.write_text(
        recorded.baseline_file.read_text().replace('"torch": "', '"torch": "0.')
    )
    result = recorded.run("--devperf", "--junitxml=junit.xml", SLOWDOWN=2)
    result.assert_outcomes(failed=1, passed=1, deselected=1)
    result.stdout.fnmatch_lines(
        [
            "kernel regressed: 2× slower: the same operators ran slower (aten::add), or *",
            "  utilization fell 50.0% *",
            "  utilization * 20.97% * 10.49%",
            "  bandwidth * 2.097 GB/s * 1.049 GB/s",
            "  latency * 1 ms * 2 ms",
            "  environment: torch 0.* -> *",
            "  judged in place: *rerun=False",
            "regressed * test_it.py::test_kernel * 2 ms * 1 ms * -50.0% * 10.5% of 10 GB/s",
            "pass * test_it.py::test_steady *",
        ]
    )
    assert "PerformanceRegression" in (recorded.path / "junit.xml").read_text()
    [line] = [line for line in result.outlines if line.startswith("To accept it: pytest")]
    before = recorded.baselines()
    assert recorded.run(*shlex.split(line)[4:], SLOWDOWN=2).ret == 0
    assert recorded.baselines()["test_it.py::test_steady"] == before["test_it.py::test_steady"]
    assert recorded.run("--devperf", SLOWDOWN=2).verdicts == ["pass", "pass"]


def test_small_losses_add_up(recorded):
    def latencies():
        return [entry["latency_us"] for entry in recorded.baselines().values()]

    before = latencies()
    for step in (1, 2):
        assert recorded.run("--devperf-update", SLOWDOWN=0.96**-step).ret == 0
    assert latencies() == before
    assert recorded.run("--devperf", SLOWDOWN=0.96**-5).verdicts[0] == "regressed"


def test_a_renewed_entry_keeps_the_loss_that_has_passed(recorded):
    older = recorded.baseline_file.read_text().replace('"numpy": "', '"numpy": "0.')
    recorded.baseline_file.write_text(older)
    assert recorded.run("--devperf-update", SLOWDOWN=1.08).verdicts[0] == "pass"
    entry = recorded.baselines()["test_it.py::test_kernel"]
    assert (entry["latency_us"], entry["software"]["numpy"][:2] == "0.") == (1000, False)


def test_update_only(recorded):
    recorded.write("def test_other(devperf): devperf(kernel, X)", "test_other.py")
    result = recorded.run("--devperf-update-only=new,improved", SLOWDOWN=2)
    assert (result.ret, result.verdicts) == (1, ["regressed", "pass", "new"])
    assert [entry["latency_us"] for entry in recorded.baselines().values()] == [1000, 1000, 2000]
    recorded.run("--devperf-update-only=improved", SLOWDOWN=0.5)
    assert [entry["latency_us"] for entry in recorded.baselines().values()] == [500, 1000, 500]


def test_what_is_never_recorded(project):
    project.write("""
        @pytest.fixture
        def bad_teardown():
            yield
            raise RuntimeError

        def test_raises(devperf): devperf(lambda: 1 / 0)
        def test_wrong(devperf): devperf.op("exp", [[64]], "float32", impl=torch.sin)
        def test_asserts(devperf): assert devperf(kernel, X) is None
        def test_teardown(devperf, bad_teardown): devperf(kernel, X)
        @pytest.mark.devperf(min_utilization=50, rerun=False)
        def test_floor(devperf): devperf(kernel, X)
        @pytest.mark.devperf(min_utilization=20)
        def test_good(devperf): devperf(kernel, X)
    """)
    result = project.run("--devperf-update")
    assert result.verdicts == ["error", "error", "new", "new", "regressed", "new"]
    assert list(project.baselines()) == ["test_it.py::test_good"]
    assert "utilization is 20.97%, below min_utilization=50" in result.text


def test_tolerances(recorded):
    def verdict(*options):
        return recorded.run("--devperf", "-k", "kernel", *options, SLOWDOWN=1.25).verdicts[0]

    recorded.configure("devperf_tolerance = 30")
    assert (verdict(), verdict("--devperf-tolerance=15%")) == ("pass", "regressed")
    recorded.write(TWO.replace("rerun=False", "tolerance=25"))
    assert verdict("--devperf-tolerance=15") == "pass"


def test_another_peak_changes_the_row_and_no_verdict(recorded):
    recorded.write(TWO.replace("rerun=False", "min_utilization=20"))
    case = recorded.run("--devperf-peak=1000").cases[0]
    assert (case["verdict"], case["change_pct"]) == ("pass", 0)
    assert case["row"]["Bandwidth Utilization(%)"] == 0.21


def test_a_changed_case_is_new_and_says_how(recorded):
    recorded.write(
        TWO.replace("kernel, X", "kernel, X[:8].double()").replace("rerun=False", "cache='warm'")
    )
    case = recorded.run("--devperf", SLOWDOWN=9).cases[0]
    assert (case["verdict"], case["change_pct"]) == ("new", None)
    for change in ("[256, 1024] to [8, 1024]", "float32 to float64", "cold to warm"):
        assert change in case["reason"]


def test_threads_make_another_class(recorded):
    result = recorded.run("--devperf-threads=2")
    assert result.verdicts == ["new", "new"]
    assert "this device class (cpu-virtual-2t), only on cpu-virtual-1t" in result.text


def test_strict(recorded):
    assert recorded.run("--devperf-strict").ret == 0
    assert recorded.run("--devperf-strict", "-k", "kernel", MACHINE=4).ret == 1
    assert "judged no case" in recorded.run("--devperf-strict", "-k", "absent").text
    recorded.write(TWO.replace("test_steady", "test_other").replace("steady, X", "steady, X[1:]"))
    recorded.run("--devperf-strict").assert_outcomes(failed=1, passed=1, deselected=1)
    assert recorded.run("--devperf-strict", "-k", "kernel").ret == 1
    assert recorded.run("--devperf-strict", "--devperf-update", "--devperf-prune").ret == 0


def test_several_cases_and_the_users_asserts_come_first(project):
    project.write("""
        @pytest.mark.devperf(rerun=False)
        def test_two(devperf):
            devperf.configure(name="first", flops=2e9)
            devperf(kernel, X)
            devperf.configure(name="second")
            devperf(steady, X)
            assert devperf.results[0].tflops * devperf.results[0].samples[0] == 2e-3
            assert devperf.results[1].tflops is None
            assert set(devperf.result.samples) == {1e-3}
            with pytest.raises(AttributeError):
                devperf.result.verdict = "pass"
            assert not os.environ.get("WRONG"), "my own assert"
    """)
    assert project.run("--devperf-update").ret == 0
    assert list(project.baselines()) == [f"test_it.py::test_two::{n}" for n in ("first", "second")]
    result = project.run("--devperf", SLOWDOWN=2, WRONG=1)
    assert result.verdicts == ["regressed", "pass"]
    assert "FAILED test_it.py::test_two - AssertionError: my own assert" in result.text


def test_a_case_that_has_become_too_slow_or_too_large_is_not_skipped(recorded):
    assert recorded.run("--devperf-max-time=1", SLOWDOWN=5000).verdicts == ["regressed", "pass"]
    assert recorded.run("--devperf-max-time=0.1ms").verdicts == ["skipped", "skipped"]
    recorded.write(TWO.replace("devperf(kernel, X)", "devperf(lambda x: x.new_empty(1 << 58), X)"))
    case = recorded.run("--devperf").cases[0]
    assert (case["verdict"], case["row"]["Error"]) == ("error", "OOM")


def test_the_key_is_the_same_from_any_folder(project, monkeypatch):
    project.write("class TestIt:\n def test_a(self, devperf): devperf(kernel, X)", "pkg/test_a.py")
    (project.path / "pkg/__init__.py").touch()
    project.run("--devperf-update")
    assert list(project.baselines()) == ["pkg/test_a.py::TestIt::test_a"]
    project.pytester.syspathinsert()
    assert project.run("--devperf", "--pyargs", "pkg").verdicts == ["pass"]
    monkeypatch.chdir(project.path / "pkg")
    assert project.run("--devperf").verdicts == ["pass"]


def test_last_failed(recorded):
    recorded.run("--devperf", SLOWDOWN=2)
    result = recorded.run("--devperf", "--lf", SLOWDOWN=2)
    assert (result.verdicts, result.record["gone"]) == (["regressed"], [])


def test_only_an_xfail_that_names_a_regression_expects_one(project):
    project.write("""
        from pytest_devperf import PerformanceRegression
        IS_WORSE = "SLOWDOWN" in os.environ

        @pytest.mark.xfail(reason="its numbers are off")
        def test_for_another_reason(devperf): devperf(kernel, X)

        @pytest.mark.xfail(raises=AssertionError)
        def test_that_also_fails(devperf):
            devperf(kernel, X)
            assert not IS_WORSE

        @pytest.mark.xfail
        def test_that_now_raises(devperf): devperf(lambda: kernel(X) if not IS_WORSE else 1 / 0)

        @pytest.mark.xfail(raises=(KeyError, PerformanceRegression))
        def test_expected(devperf): devperf(kernel, X)

        @pytest.mark.xfail
        def test_that_never_worked(devperf): devperf(lambda: 1 / 0)
    """)
    assert project.run("--devperf-update").ret == 0
    project.run("--devperf", SLOWDOWN=10).assert_outcomes(failed=3, xfailed=2)


def test_ctrl_c_reports_what_was_measured_and_records_nothing(project):
    project.write(TWO.replace("devperf(steady, X)", "raise KeyboardInterrupt"))
    result = project.run("--devperf-update", process="forked")
    assert (result.ret, result.verdicts, result.record["interrupted"]) == (2, ["new"], True)
    assert not project.baseline_file.exists()


def test_the_reason_names_a_new_operator_and_the_profile_is_saved(recorded):
    recorded.write(TWO.replace("devperf(kernel,", "devperf(lambda x: kernel(x.clone()),"))
    case = recorded.run("--devperf-profile=profiles", SLOWDOWN=2).cases[0]
    assert case["reason"].count("new: aten::clone ×1, 1 MiB more allocated") == 1
    [profile] = (recorded.path / "profiles").iterdir()
    assert "aten::clone" in {e["name"] for e in json.loads(profile.read_text())["traceEvents"]}


def test_the_process_is_left_as_it_was(project):
    project.write(TWO)

    def state():
        variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        return torch.get_num_threads(), gc.isenabled(), variables, bool(heap._changed)

    heap.restore()
    before = state()
    assert project.run("--devperf", "--devperf-threads=3").ret == 0
    assert state() == before


def test_impossible_utilization_is_called_out(project):
    project.write(TWO)
    assert "suspicious: utilization is over 100%" in project.run("--devperf-peak=1").text


@pytest.mark.parametrize(("megabytes", "cause"), [(15, "Writes in place"), (400, "fewer bytes")])
def test_cheap_writes_excuse_only_a_moderate_excess(project, megabytes, cause):
    project.write(f"""
        @pytest.mark.devperf(read_bytes=0, write_bytes={megabytes} * 10**6)
        def test_it(devperf):
            devperf(steady, X)
    """)
    [case] = project.run("--devperf").cases
    assert cause in case["notes"][0]
