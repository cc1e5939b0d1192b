"""A run exits 0 only if every selected case was judged, and none lost."""

import json

import pytest
from repositories import commit

from pytest_devperf.cli import main

TWO = """
    def test_kernel(devperf): devperf(kernel, X)
    def test_steady(devperf): devperf(steady, X)
"""
STEADY = "def test_steady(devperf): devperf(steady, X)\n"
KERNEL = "def test_kernel(devperf): devperf(kernel, X)\n"
SKIPS = {
    "in its body": "def test_kernel(devperf): pytest.importorskip('no_such_kernel')",
    "by a mark": f"@pytest.mark.skip(reason='later')\n{KERNEL}",
    "by a fixture": "@pytest.fixture\ndef gpu(): pytest.skip()\ndef test_kernel(devperf, gpu): 0",
    "as an xfail": f"@pytest.mark.xfail(run=False)\n{KERNEL}",
    "by an expected failure": "@pytest.mark.xfail\ndef test_kernel(devperf): 1 / 0",
    "with its module": f"pytest.importorskip('no_such_kernel')\n{KERNEL}",
}


def test_a_first_look_only_reports(project):
    project.write(TWO)
    result = project.run("--devperf")
    assert (result.ret, result.verdicts) == (0, ["new", "new"])
    assert "nothing was gated" in result.text
    assert project.run("--devperf", CI="true").ret == 1
    assert project.run("--devperf-allow=new", CI="true").ret == 0


def test_a_new_case_fails_until_its_command_is_run(project):
    project.write(TWO)
    project.run("--devperf-update", "-k", "steady")
    result = project.run("--devperf")
    result.assert_outcomes(failed=1, passed=1)
    command = "--devperf-update-only=new", "test_it.py::test_kernel"
    assert f"To record it: pytest {' '.join(command)}" in result.text
    assert project.run(*command).ret == 0
    assert project.run("--devperf").ret == 0


def test_other_hardware_and_other_inputs_are_no_first_look(project):
    project.write(TWO)
    project.run("--devperf-update")
    assert project.run("--devperf-threads=2").ret == 1
    project.write(TWO.replace("X", "X.double()"))
    result = project.run("--devperf")
    assert (result.ret, "from float32 to float64" in result.text) == (1, True)


def test_allow_names_the_verdicts_that_pass(project):
    project.write(TWO)
    project.run("--devperf-update")
    assert project.run("--devperf-allow=new", MACHINE=4).ret == 1
    assert project.run("--devperf-allow=New, inconclusive", MACHINE=4).ret == 0
    refused = project.run("--devperf-allow=regressed")
    assert refused.ret == pytest.ExitCode.USAGE_ERROR
    assert "choose from: inconclusive, new, skipped" in refused.text


@pytest.mark.parametrize("how", SKIPS)
def test_a_skipped_case_fails_if_it_has_a_baseline(project, how):
    project.write(STEADY, "test_a.py")
    project.write(KERNEL)
    project.run("--devperf-update")
    project.write(SKIPS[how])
    result = project.run("--devperf", "--junitxml=junit.xml")
    assert (result.ret, result.verdicts) == (1, ["pass", "skipped"])
    assert "test_it.py::test_kernel didn't run" in (project.path / "junit.xml").read_text()
    assert project.run("--devperf-allow=skipped").ret == 0
    assert project.run("--devperf", "-k", "steady").ret == 0


@pytest.mark.parametrize("how", ["in its body", "by a mark", "with its module"])
def test_a_skipped_case_fails_if_it_ran_at_the_base(project, how):
    project.write(STEADY, "test_a.py")
    project.write(KERNEL)
    project.write(SKIPS["by a mark"], "test_never.py")
    commit(project)
    project.write(SKIPS[how])
    result = project.run("--devperf-against=HEAD")
    result.assert_outcomes(passed=1, failed=1, skipped=1 + (how == "with its module"))
    failing = [case["id"] for case in result.cases if case["ran_before"]]
    assert failing == ["test_it.py::test_kernel"]


def test_a_skip_without_a_baseline_passes_unless_nothing_is_judged(project):
    project.write(STEADY + SKIPS["by a mark"])
    project.run("--devperf-update")
    project.run("--devperf").assert_outcomes(passed=1, skipped=1)
    assert project.run("--devperf", "-k", "kernel", CI="true").ret == 1


OPTIONAL = """
    import library
    def test_it(devperf):
        for name in {names}:
            if hasattr(library, name):
                devperf.configure(name=name)
                devperf(steady, X)
"""


def test_a_case_that_its_test_leaves_out_in_silence_is_skipped(project):
    project.write(OPTIONAL.format(names=["eager", "fused"]))
    project.write("eager = fused = True", "library.py")
    commit(project, "baselines", "*.json")
    project.run("--devperf-update", "--devperf-json=before.json", process="forked")
    project.write("eager = True", "library.py")
    for option in ("--devperf", "--devperf-against=HEAD"):
        result = project.run(option, process="forked")
        assert (result.ret, result.verdicts) == (1, ["pass", "skipped"])
    project.run("--devperf-json=after.json", "--devperf-baselines=none", process="forked")
    assert main(["compare", "before.json", "after.json"]) == 1
    assert project.run("--devperf-prune", process="forked").ret == 0
    assert list(project.baselines()) == ["test_it.py::test_it::eager"]
    project.write(OPTIONAL.format(names=["eager"]))
    assert project.run("--devperf-against=HEAD", process="forked").verdicts == ["pass"]


def test_a_confirmed_drop_is_raised_in_its_own_tests_call_phase(project):
    project.write("""
        from pytest_devperf import PerformanceRegression
        def test_fails(devperf): devperf(kernel, X)

        @pytest.mark.xfail(raises=PerformanceRegression, strict=True)
        def test_expected(devperf): devperf(kernel, X)
        def test_steady(devperf): devperf(steady, X)
    """)
    project.run("--devperf-update")
    project.run("--devperf", SLOWDOWN=2).assert_outcomes(failed=1, xfailed=1, passed=1)
    again = project.run("--devperf", "--lf", SLOWDOWN=2)
    assert [case["id"] for case in again.cases] == ["test_it.py::test_fails"]


def test_a_cache_mode_that_the_code_would_flip_stays(project):
    project.write("""
        TABLE = torch.ones(128, 128)
        def with_table(x): return kernel(x) + TABLE
        def test_it(devperf): devperf(with_table if "TABLE" in os.environ else kernel, TABLE + 1)
    """)
    project.run("--devperf-update")
    assert project.run("--devperf", TABLE=1, SLOWDOWN=9).verdicts == ["regressed"]


def test_a_library_that_lowers_the_thread_count_is_a_finding(project):
    cores = "from pytest_devperf.devices import host\nhost.physical_cores = lambda: 8"
    project.write(cores, "conftest.py")
    project.write("torch.set_num_threads(8)", "library.py")
    project.write("import library\n" + STEADY)
    project.run("--devperf-update", process="forked")
    project.write("import library\ntorch.set_num_threads(1)\n" + STEADY)
    assert project.run("--devperf", process="forked").verdicts == ["pass"]
    project.write("torch.set_num_threads(2)", "library.py")
    [case] = project.run("--devperf", process="forked").cases
    assert case["reason"] == (
        "threads: the imports leave torch 2 threads, and left it 8; library.py:4 sets that"
    )


def test_what_does_no_real_work_is_refused(project):
    project.write("""
        from torch._subclasses import FakeTensorMode
        META = torch.empty(64, device="meta")
        def test_argument(devperf): devperf(torch.sin, META)
        def test_result(devperf): devperf(lambda x: x.to("meta").sin(), X)
        def test_closure(devperf): devperf(lambda: META.sin_() is None)
        def test_fake(devperf):
            with FakeTensorMode():
                devperf(torch.sin, torch.ones(64))
    """)
    result = project.run("--devperf")
    assert result.verdicts == ["error"] * 4
    assert [case["reason"].split()[3] for case in result.cases] == ["meta"] * 3 + ["fake"]


def test_tritons_interpreter_is_refused(project):
    pytest.importorskip("triton")
    project.write("""
        import triton, triton.language as tl

        @triton.jit
        def fill(x): tl.store(x, 1.0)
        def test_interpreted(devperf): devperf(lambda x: fill[(1,)](x), torch.zeros(1))
        def test_plain(devperf): devperf(steady, X)
    """)
    result = project.run("--devperf", TRITON_INTERPRET=1, process="forked")
    assert result.verdicts == ["error", "new"]
    assert "Triton's interpreter runs fill" in result.text


def test_no_parameters_value_leaves_the_process(project):
    project.write("""
        @pytest.mark.parametrize("settings", [{"token": os.environ["TOKEN"]}])
        def test_it(devperf, settings):
            assert not in_worker()
            devperf(steady, X)
    """)
    commit(project)
    for option in ("--devperf-update", "--devperf-against=HEAD"):
        result = project.run(option, "--benchmark-json=table.json", TOKEN="s3cret")
        assert "settings=" in result.cases[0]["code"]
        assert "s3cret" not in json.dumps(result.record) + (project.path / "table.json").read_text()
