"""Beside pytest-benchmark, xdist, coverage and the rest."""

import json
from xml.etree import ElementTree

import pytest

BENCHMARKS = """
    @pytest.mark.benchmark(group="marked")
    def test_plain(benchmark):
        assert benchmark(kernel, X, microseconds=500)[0, 0] == 2
        benchmark.extra_info["rows"] = 256

    def test_pedantic(benchmark):
        benchmark.group = "set"
        benchmark.pedantic(steady, args=(X,), kwargs={"microseconds": 200}, rounds=2, iterations=3)
"""
THREE = """
    def test_a(devperf):
        devperf(steady, X)

    def test_b(devperf):
        devperf(kernel, X)

    def test_c(devperf):
        devperf(steady, X)
"""


def saved_benchmarks(project):
    entries = json.loads((project.path / "b.json").read_text())["benchmarks"]
    return {entry["name"]: entry for entry in entries}


def test_benchmark_tests_are_gated_unchanged(project):
    project.write(BENCHMARKS)
    assert project.run("--devperf-update", "--devperf-processes=2").ret == 0
    assert [entry["processes"] for entry in project.baselines().values()] == [2, 2]
    result = project.run("--devperf", "--benchmark-json=b.json", "--benchmark-disable", SLOWDOWN=2)
    result.assert_outcomes(failed=1, passed=1)
    assert "in 2 processes" in result.cases[0]["reason"]
    plain, pedantic = map(saved_benchmarks(project).get, ["test_plain", "test_pedantic"])
    assert (plain["group"], plain["extra_info"]["rows"], pedantic["group"]) == (
        "marked",
        256,
        "set",
    )
    assert pedantic["stats"]["median"] == pytest.approx(200e-6)


def test_without_the_flag_pytest_benchmark_is_left_alone(project):
    project.write(BENCHMARKS)
    project.run("--benchmark-json=b.json", "--benchmark-max-time=0.01").assert_outcomes(passed=2)
    pedantic = saved_benchmarks(project)["test_pedantic"]
    assert (pedantic["stats"]["rounds"], pedantic["extra_info"]) == (2, {})


@pytest.mark.parametrize("makes_arguments", [True, False])
def test_pedantic_sets_up_and_tears_down_around_each_call_untimed(project, makes_arguments):
    project.write(f"""
        def test_it(benchmark):
            events = []

            def setup():
                spend(5000)
                events.append("setup")
                return ((X.clone(),), {{}}) if {makes_arguments} else None

            def target(x):
                events.append("call")
                return steady(x)

            def teardown(x):
                events.append("end")

            args = () if {makes_arguments} else (X,)
            y = benchmark.pedantic(target, args, setup=setup, teardown=teardown)
            assert y[0, 0] == 2
            assert events == ["setup", "call", "end"] * (len(events) // 3)
            assert benchmark.stats["median"] == pytest.approx(1e-3)
    """)
    result = project.run("--devperf")
    result.assert_outcomes(passed=1)
    [case] = result.cases
    assert (case["operator"], case["row"]["Read IO Size(MB)"]) == ("target", 1)


def test_both_fixtures_in_one_test_and_a_conftests_own_benchmark(project):
    project.write("""
        @pytest.fixture
        def benchmark(benchmark):
            return benchmark

        def test_it(benchmark, devperf):
            devperf(steady, X)
            benchmark(steady, X)
    """)
    ids = [case["id"] for case in project.run("--devperf").cases]
    assert ids == ["test_it.py::test_it", "test_it.py::test_it::benchmark"]


def test_under_xdist_tests_take_turns_and_the_update_is_whole(project):
    project.write("""
        import time

        @pytest.mark.parametrize("n", range(4))
        def test_it(benchmark, devperf, n):
            os.mkdir("device-in-use")
            benchmark(steady, X)
            devperf.configure(name="own")
            devperf(kernel, X)
            time.sleep(0.2)
            os.rmdir("device-in-use")
    """)
    options = "-n2", "--devperf-update", "--devperf-processes=2", "--benchmark-json=b.json"
    result = project.run(*options, process="forked")
    result.assert_outcomes(passed=4)
    assert result.verdicts == ["new"] * 8
    assert [entry["processes"] for entry in project.baselines().values()] == [2] * 8
    assert len(saved_benchmarks(project)) == 8
    assert "automatically disabled" not in result.text


def test_under_a_tracer_only_other_processes_count(project):
    project.write("""
        import sys
        def traced(x): return steady(x, 9000 if sys.gettrace() else 1000 * factor("SLOWDOWN"))
        def test_it(devperf): devperf(traced, X)

        @pytest.mark.devperf(rerun=False)
        def test_alone(devperf): devperf(traced, X)
        from virtual_machine import factor
    """)
    recorded = project.run("--devperf-update", "--cov=.", process="forked")
    assert recorded.verdicts == ["new", "error"]
    assert "a tracer (coverage) slows the test's own process" in recorded.text
    assert [entry["latency_us"] for entry in project.baselines().values()] == [1000]
    options = "--devperf", "--cov=.", "-k", "not alone"
    assert project.run(*options, process="forked").verdicts == ["pass"]
    assert project.run(*options, process="forked", SLOWDOWN=2).cases[0]["change_pct"] == -50


def test_a_rerun_plugin_gives_a_loss_no_second_chance(project):
    project.write("""
        RUNS = []
        def test_it(devperf):
            RUNS.append(1)
            devperf(kernel if len(RUNS) == 1 else steady, X)
    """)
    project.run("--devperf-update")
    result = project.run("--devperf", "--reruns=2", SLOWDOWN=2, PYTEST_ADDOPTS="", process="forked")
    assert (result.ret, result.verdicts) == (1, ["regressed"])


def test_stopping_early_random_order_and_a_time_limit(project):
    project.write(THREE)
    project.run("--devperf-update", "--random-order")
    assert project.run("--devperf", "-x", SLOWDOWN=2).verdicts == ["pass", "regressed"]
    result = project.run("--devperf", "--random-order", "--timeout=300", SLOWDOWN=2)
    result.assert_outcomes(passed=2, failed=1)
    assert result.record["gone"] == []


def test_a_test_that_times_out_fails_alone(project):
    project.write("""
        import time

        @pytest.mark.timeout(1)
        def test_hangs(devperf):
            devperf(time.sleep, 600)

        def test_next(devperf):
            devperf(steady, X)
    """)
    project.run("--devperf-update", process="forked").assert_outcomes(failed=1, passed=1)
    assert list(project.baselines()) == ["test_it.py::test_next"]


def test_figures_reach_junit_xml(project):
    project.write("""
        @pytest.mark.devperf(rerun=False)
        def test_it(devperf):
            devperf(kernel, X)
            devperf.configure(name="<second>")
            devperf(steady, X)
    """)
    project.run("--devperf-update")
    project.run("--devperf", "--junitxml=junit.xml", SLOWDOWN=2)
    found = ElementTree.parse(project.path / "junit.xml").iter("property")
    properties = {entry.get("name"): entry.get("value") for entry in found}
    assert properties["devperf.verdict"] == "regressed"
    assert float(properties["devperf.change_pct"]) == -50
    assert float(properties["devperf.<second>.latency_us"]) == 1000


def test_a_project_that_asks_for_xunit2_gets_the_figures_on_the_suite(project):
    project.write("def test_it(devperf): devperf(kernel, X)")
    project.configure("junit_family = xunit2")
    project.run("--devperf", "--junitxml=junit.xml")
    tree = ElementTree.parse(project.path / "junit.xml")
    found = {p.get("name"): p.get("value") for p in tree.findall("testsuite/properties/property")}
    assert found["test_it.py::test_it::devperf.verdict"] == "new"
    assert not tree.findall(".//testcase/properties")
