"""A paired run compares wherever it can, and otherwise fails. Only a missing feature is `new`."""

import pytest
from repositories import commit

FAST = "def run(x): return steady(x)\n"
SLOW = "def run(x): return steady(x, 3000)\n"
TEST = "import library\ndef test_it(devperf): devperf(library.run, X)\n"


def paired(project, *arguments, **environment):
    return project.run("--devperf-against=HEAD", *arguments, process="forked", **environment)


@pytest.fixture
def library(project):
    project.write(FAST, "library.py")
    return project


@pytest.mark.parametrize("test_is_new", [False, True])
def test_a_fixture_that_only_one_process_can_hold_is_an_error(library, tmp_path, test_is_new):
    test = f"""
        import library

        @pytest.fixture
        def folder():
            os.mkdir({str(tmp_path / "only one")!r})
            yield
            os.rmdir({str(tmp_path / "only one")!r})

        def test_it(devperf, folder): devperf(library.run, X)
    """
    library.write("" if test_is_new else test)
    commit(library)
    library.write(test)
    result = paired(library)
    assert (result.ret, result.verdicts) == (1, ["error"])
    assert "os.mkdir(" in result.cases[0]["reason"]


@pytest.mark.parametrize("base_has_one", [True, False])
def test_the_bases_conftest_stands_in_for_one_that_it_cannot_load(library, base_has_one):
    if base_has_one:
        library.write("import library", "conftest.py")
    commit(library)
    library.write(SLOW + "added = True", "library.py")
    library.write("import library\nlibrary.added", "conftest.py")
    library.write(TEST)
    assert paired(library).verdicts == ["regressed"]


def test_what_the_base_lacks_is_told_by_the_errors_type(library):
    library.write("def run(x): raise RuntimeError('ImportError: no module')", "library.py")
    commit(library)
    library.write("def run(x, fast=False): return steady(x)\nadded = run", "library.py")
    library.write("""
        import library
        def test_function(devperf): devperf(library.added, X)
        def test_argument(devperf): devperf(library.run, X, fast=True)
        def test_broken(devperf): devperf(library.run, X)
    """)
    result = paired(library)
    assert result.verdicts == ["new", "new", "error"]
    result.assert_outcomes(passed=2, failed=1)


def test_a_test_that_must_not_run_again_is_an_error(library):
    library.write(TEST + "pytestmark = pytest.mark.devperf(rerun=False)")
    commit(library)
    result = paired(library)
    assert (result.verdicts, "rerun=False" in result.text) == (["error"], True)


def test_inputs_that_the_code_has_changed_are_compared(project):
    project.write(FAST + "def load(): return X", "library.py")
    project.write("import library\ndef test_it(devperf): devperf(library.run, library.load())")
    commit(project)
    project.write(SLOW + "def load(): return X.double()", "library.py")
    [case] = paired(project).cases
    assert case["verdict"] == "regressed"
    assert "dtypes changed from float32 to float64" in case["reason"]


def test_a_scripts_renamed_callee_is_compared_and_an_added_one_is_new(project):
    pytest.importorskip("triton")
    project.write(FAST + "ALL = [run]", "library.py")
    script = """
        import library, triton.testing
        for fn in library.ALL:
            triton.testing.do_bench(lambda: fn(X))
    """
    project.write(script, "bench.py")
    commit(project)
    project.write(SLOW.replace("run", "run_v2") + "ALL = [run_v2]", "library.py")
    assert paired(project, "--devperf-script=bench.py").verdicts == ["regressed"]
    project.write(FAST + SLOW.replace("run", "added") + "ALL = [added, run]", "library.py")
    result = paired(project, "--devperf-script=bench.py")
    assert (result.ret, result.verdicts) == (0, ["new", "pass"])


@pytest.mark.parametrize("arguments", [(), ("-n", "1"), ("-p", "library")], ids=str)
def test_each_side_starts_from_pytests_own_environment(project, arguments):
    reading = "def run(x): return steady(x, int(os.environ.get('COST', 1000)))\n"
    project.write(reading, "library.py")
    project.write("import library", "conftest.py")
    project.write(TEST)
    commit(project)
    project.write(reading + "os.environ.setdefault('COST', '3000')", "library.py")
    process = "new" if "-p" in arguments else "forked"
    result = project.run("--devperf-against=HEAD", *arguments, process=process)
    assert result.cases[0]["change_pct"] == -66.67


def test_a_folder_that_the_heads_conftest_adds_is_not_on_the_bases_path(project):
    for name, microseconds in (("one", 1000), ("two", 2000)):
        project.write(f"def run(x): return steady(x, {microseconds})", f"{name}/vendored.py")
    conftest = "import sys; sys.path.append(os.path.join(os.path.dirname(__file__), {!r}))"
    project.write(conftest.format("one"), "conftest.py")
    project.write("import vendored\ndef test_it(devperf): devperf(vendored.run, X)")
    commit(project)
    project.write(conftest.format("two"), "conftest.py")
    assert paired(project).verdicts == ["regressed"]
