"""Options, ini keys and bad input."""

import json

import pytest

ONE = "def test_it(devperf): devperf(kernel, X)"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--devperf-tolerance=100", "expected a percentage from 0 and below 100"),
        ("--devperf-max-memory=lots", "such as 256MiB"),
        ("--devperf-max-time=0", "seconds above zero"),
        ("--devperf-threads=0", "whole number from 1"),
        ("--devperf-device=cuda:99", "there is no device 'cuda:99' here"),
        ("--devperf-device=cdua", "did you mean 'cuda'"),
        ("--devperf-device=cpu,cpu", "twice"),
        ("--devperf-suite=smok", "did you mean 'smoke'"),
        ("--devperf-update-only=nwe", "did you mean 'new'"),
        ("--devperf-workload=absent.json", "absent.json does not exist"),
        ("--devperf-peak=absent.json", "nor an existing vendor sheet"),
        ("--devperf-peak=pytest.ini", "not valid JSON"),
        ("--devperf-baselines=pytest.ini", "is a file"),
        ("--devperf-json=pytest.ini/run.json", "can't write"),
        ("--devperf-report=pytest.ini", "is not a folder"),
        ("--devperf-against=", "it is empty"),
        ("--devperf-against-python=absent", "is no Python"),
    ],
)
def test_bad_options(project, option, message):
    project.write(ONE)
    result = project.run("--devperf", option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"ERROR: {option.partition('=')[0]}: *{message}*"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("devperf.op('sofmax', [[4]], 'float32')", "did you mean 'softmax'"),
        ("devperf.op('exp', [[4]], 'flaot32')", "did you mean 'float32'"),
        ("devperf.op('add', [[4], [5]], 'float32')", "add takes two equal shapes"),
        ("devperf.op('topk', [[4]], 'float32', kk=1)", "did you mean 'k'"),
        ("devperf.op('topk', [[4]], 'float32', k=5)", "a k from 1 to its last dimension"),
        ("devperf(X + 1)", "not devperf(fn(x))"),
        ("devperf.configure(tolerence=5)", "did you mean 'tolerance'"),
        ("devperf.configure(cache='hot')", "cache: expected 'cold' or 'warm'"),
        ("devperf.configure(group=2)", "use @pytest.mark.devperf(group=N)"),
        ("devperf(kernel, X); devperf(kernel, X)", "devperf.configure(name=...)"),
    ],
)
def test_bad_calls(project, line, message):
    project.write(f"def test_it(devperf): {line}")
    result = project.run("--devperf-update")
    result.assert_outcomes(failed=1)
    assert message in result.text
    assert "pytest_devperf/" not in result.text
    assert not project.baseline_file.exists()


def test_a_damaged_baseline_stops_the_run_and_stays(project):
    project.write(ONE)
    project.write("{", "baselines/cpu-virtual-1t.json", header="")
    result = project.run("--devperf-update")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["ERROR: *cpu-virtual-1t.json: line 1*Restore the file from git*"])
    assert project.baseline_file.read_text() == "{"


def test_a_space_for_the_equals_sign_is_refused_only_if_it_moves_the_rootdir(project, tmp_path):
    project.write(ONE)
    (tmp_path / "pytest.ini").write_text((project.path / "pytest.ini").read_text())
    result = project.run("--devperf-report", tmp_path)
    assert f"Write it with '=': --devperf-report={tmp_path}" in result.text
    assert project.run("--devperf-report", project.path).ret == 0


def test_ini_keys_do_not_switch_measuring_on_but_one_does(project):
    project.write(ONE)
    project.configure("devperf_json = out/run.json", "devperf_max_time = 1")
    assert project.run().ret == 0
    assert not (project.path / "out").exists()
    project.run("-o", "devperf=true", "-p", "no:cacheprovider")
    assert len(json.loads((project.path / "out/run.json").read_text())["cases"]) == 1


@pytest.mark.skipif(pytest.version_tuple < (9, 2), reason="pytest wants them in quotes")
def test_numbers_in_a_toml_table(project):
    project.write(ONE)
    (project.path / "pytest.ini").unlink()
    table = "[tool.pytest]\ndevperf_tolerance = 15\ndevperf_peak = 2.5"
    project.write(table, "pyproject.toml", header="")
    [case] = project.run("-p", "virtual_machine", "--devperf-device=cpu").cases
    assert (case["tolerance_pct"], case["limit"]["gbps"]) == (15, 2.5)


def test_a_run_that_does_not_use_the_plugin_stays_light(pytester):
    pytester.makepyfile("""
        import sys
        def test_imports(request):
            assert request.config.pluginmanager.has_plugin("devperf")
            heavy = {"torch", "numpy", "jsonschema", "pytest_devperf.runner.gate"}
            assert not heavy & set(sys.modules)
    """)
    only_ours = "--disable-plugin-autoload", "-p", "devperf"  # others may load numpy
    pytester.runpytest_subprocess(*only_ours, "-W", "error").assert_outcomes(passed=1)
