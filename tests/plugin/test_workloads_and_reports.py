import json

from pytest_devperf.records.files import schemas
from pytest_devperf.reports.record import from_record, to_record

ADD = {
    "operator": "add",
    "dtype": ["float32", "half"],
    "input_shape_list": [[[4, 256]] * 2, [[1 << 20, 1 << 20]] * 2],
}


def workload(project, name, document):
    return project.write(json.dumps(document), name, header="")


def test_a_workload_runs_and_is_reported_with_its_error_rows(project):
    project.write("def test_other(devperf): devperf(kernel, X)")
    workload(project, "w/add.json", ADD)
    workload(project, "w/copy.json", {"operator": "host2device", "input_shape_list": [[256]]})
    workload(project, "w/sin.json", {"operator": "sin", "dtype": "int8", "input_shape_list": [[8]]})
    result = project.run("--devperf-workload=w", "--devperf-report=out")
    result.assert_outcomes(passed=3, skipped=3)
    schemas.validate("run-record", result.record)
    assert to_record(from_record(result.record)) == result.record
    files = {
        p.relative_to(project.path / "out").as_posix(): p for p in project.path.glob("out/*/*/*")
    }
    reports = {name: json.loads(path.read_text()) for name, path in files.items()}
    assert sorted(reports) == [
        "CPU/add/result-float16.json",
        "CPU/add/result-float32.json",
        "CPU/host2device/result-float32.json",
        "CPU/sin/result-int8.json",
    ]
    report = reports["CPU/add/result-float32.json"]
    assert (report["Operator"], report["Backend"]) == ("ADD", "CPU")
    small, huge = report["Performance"]
    assert small["Bandwidth Utilization(%)"] == 0.12
    assert (huge["Memory Size(MB)"], huge["QPS"], huge["Bandwidth Utilization(%)"]) == (
        12 << 20,
        0,
        None,
    )
    assert list(huge.items())[-1] == ("Error", "OOM")
    assert reports["CPU/host2device/result-float32.json"]["Performance"][0]["Group"] == 1


def test_ids_are_selectable_and_keys_ignore_the_path(project, tmp_path):
    path = workload(project, "add.json", ADD)
    result = project.run(
        f"--devperf-workload={path}", "--devperf-update", "-k", "float16 and 4x256"
    )
    assert [case["id"] for case in result.cases] == ["add.json::add[float16-4x256-4x256]"]
    moved = path.rename(tmp_path / "other name.json")
    result = project.run(f"--devperf-workload={moved}", "--devperf-prune", "-k", "4x256")
    assert result.verdicts == ["new", "pass"]


def test_a_bad_file_is_a_collection_error_of_its_own(project):
    workload(project, "w/add.json", ADD)
    workload(project, "w/bad.json", ADD | {"operator": "ad"})
    result = project.run("--devperf-workload=w", "--continue-on-collection-errors")
    result.assert_outcomes(passed=2, skipped=2, errors=1)
    result.stdout.fnmatch_lines(
        ["*bad.json: at operator: unknown operator 'ad'; did you mean 'add'?"]
    )


def test_a_gemm_that_would_take_too_long_is_skipped_on_a_forecast(project):
    project.write("def test_it(devperf): devperf.op('gemm', [[4096, 4096]] * 2, 'float32')")
    [case] = project.run("--devperf", MACHINE=100).cases
    assert case["verdict"] == "skipped"
    assert "one call would take about" in case["row"]["Error"]


def test_the_smoke_suite(project):
    result = project.run("--devperf-suite=smoke", "--devperf-update")
    result.assert_outcomes(passed=38)
    assert len(project.baselines()) == 38


def test_a_kernel_that_is_right_only_once_is_an_error(project):
    project.write("""
        def test_it(devperf):
            cache = {}
            devperf.op("exp", [[64]], "float32", impl=lambda x: cache.setdefault(0, x.exp()))
    """)
    assert project.run("--devperf").verdicts == ["error"]


def test_hooks(project):
    project.write(
        """
        from pytest_devperf import Operator
        seen = []

        def pytest_devperf_operators():
            traffic = lambda problem: (problem.nbytes(), problem.nbytes())
            reference = lambda x: x.clamp(0)
            return [Operator(name="relu", call=torch.relu, reference=reference, traffic=traffic)]

        def pytest_devperf_result(result):
            seen.append([result.operator, result.verdict, result.row["Memory Size(MB)"]])

        def pytest_devperf_record(record):
            record["environment"]["seen"] = seen
        """,
        "conftest.py",
    )
    workload(project, "relu.json", {"cases": [{"batch_size": 256, "dim_size": 1024}]})
    record = project.run("--devperf-workload=relu.json").record
    assert record["environment"]["seen"] == [["relu", "new", 2.0]]


def test_pytest_benchmark_gets_every_measurement(project):
    project.write("""
        @pytest.mark.parametrize("dtype", [torch.float32])
        def test_it(devperf, dtype):
            for name, microseconds in (("short", 10), ("long", 3000)):
                devperf.configure(name=name)
                devperf(kernel, X[:1], microseconds)
    """)
    assert "benchmark: 2 tests" not in project.run("--devperf", "--benchmark-json=b.json").text
    result = project.run("--devperf", "--benchmark-columns=median")
    result.stdout.fnmatch_lines(["*benchmark: 2 tests*", "test_it?dtype0?::short *"])
    saved = json.loads((project.path / "b.json").read_text())["benchmarks"]
    assert [round(entry["stats"]["median"] * 1e6) for entry in saved] == [10, 3000]


def test_the_summary_stays_short(project):
    project.write("""
        @pytest.mark.parametrize("index", range(300))
        def test_it(devperf, index):
            devperf(spend, 100_000)
    """)
    result = project.run("--devperf", "-q")
    assert "300 cases: 300 new" in result.text
    assert len(result.outlines) < 40
