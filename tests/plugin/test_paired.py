"""Paired runs, with real git and real processes, on the virtual clock."""

import os
import shlex
import shutil
import signal
import sys
import venv

import forked
import pytest
from processes import eventually, is_running
from repositories import commit, git

from pytest_devperf.reports.record import from_record

TESTS = """
    import library

    def test_kernel(devperf): devperf(library.run, X)
    def test_steady(devperf): devperf(steady, X)
"""
FAST = "def run(x): return steady(x)"
SLOW = "def run(x): return steady(x.clone(), 1250)"


@pytest.fixture
def repository(project):
    project.write(TESTS)
    project.write(FAST, "library.py")
    commit(project)
    return project


def test_uncommitted_work_is_judged_and_left_alone(repository):
    repository.write(SLOW, "library.py")
    git(repository.path, "add", "library.py")
    temporary = repository.path / "tmp"
    temporary.mkdir()

    def state():
        files = (path for path in (repository.path / ".git").rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files}, (
            repository.path / "library.py"
        ).read_text()

    before = state()
    result = repository.run("--devperf-against=HEAD", process="forked", TMPDIR=temporary)
    assert (result.ret, result.verdicts) == (1, ["regressed", "pass"])
    assert [(case["change_pct"], case["tolerance_pct"]) for case in result.cases] == [
        (-20, 5),
        (0, 5),
    ]
    assert "its peak memory grew from 1 MiB to 2 MiB" in result.cases[0]["reason"]
    assert "new: aten::clone ×1, 1 MiB more allocated" in result.cases[0]["reason"]
    assert state() == before
    assert not list(temporary.glob("devperf-*/"))
    assert not repository.baseline_file.parent.exists()


def test_cases_that_differ_between_the_sides(project):
    project.write("""
        def test_gone(devperf): devperf(steady, X)
        def test_reshaped(devperf): devperf(steady, X)
        def test_mended(devperf): devperf(lambda x: 1 / 0, X)
        def test_crashes(devperf): os._exit(3)
        def test_broken(devperf): devperf(steady, X)
    """)
    project.write("def test_a(devperf): devperf(steady, X)", "test_deleted.py")
    commit(project)
    (project.path / "test_deleted.py").unlink()
    project.write("""
        def test_added(devperf): devperf(steady, X)
        def test_reshaped(devperf): devperf(steady, X[1:], 9000)
        def test_mended(devperf): devperf(steady, X)
        def test_crashes(devperf): devperf(steady, X)
        def test_broken(devperf): devperf(lambda x: 1 / 0, X)
    """)
    result = project.run("--devperf-against=main", "--devperf-against-tests=base")
    assert result.verdicts == ["new", "error", "error", "error", "error"]
    said = ["no such test", "input shapes changed", "ZeroDivision", "exited with code 3", "raised"]
    for case, words in zip(result.cases, said, strict=True):
        assert words in case["reason"]
    assert result.record["gone"] == ["test_deleted.py::test_a", "test_it.py::test_gone"]


FINDER = """
    import importlib.util, sys
    class Finder:
        def find_spec(name, path=None, target=None):
            if name == "library":
                return importlib.util.spec_from_file_location(name, {file!r})
    sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("installed_by", ["path", "finder"])
def test_an_editable_src_layout_below_the_top(project, monkeypatch, tmp_path, installed_by):
    inner = project.path / "python"
    project.write(TESTS, "python/tests/test_it.py")
    file = project.write(FAST, "python/src/library/__init__.py")
    (project.path / "pytest.ini").rename(inner / "pytest.ini")
    commit(project)
    project.write("def run(x): return steady(x, 500)", "python/src/library/__init__.py")
    project.write(FINDER.format(file=str(file)), tmp_path / "sitecustomize.py", header="")
    monkeypatch.setenv(
        "PYTHONPATH", str(inner / "src" if installed_by == "path" else tmp_path), ":"
    )
    monkeypatch.chdir(inner)
    process = "forked" if installed_by == "path" else "new"  # which runs sitecustomize
    result = project.run("--devperf-against=HEAD", inner / "tests", process=process)
    assert result.verdicts == ["improved", "pass"]


def test_a_base_that_loads_the_heads_file_is_refused(project):
    path = str(project.write(FAST, "code/library.py"))
    loader = f"""
    import importlib.util as util, sys
    spec = util.spec_from_file_location("library", {path!r})
    spec.loader.exec_module(sys.modules.setdefault("library", util.module_from_spec(spec)))
    """
    project.write(loader + TESTS)
    commit(project)
    result = project.run("--devperf-against=HEAD")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert f"it loaded library from {path}, which is the head's" in result.text


def test_the_figures_shown_agree_with_the_change_on_a_machine_with_two_speeds(repository):
    source = (
        "calls = []\ndef run(x): calls.append(1); return steady(x, {} * (1 + len(calls) // 25 % 2))"
    )
    repository.write(source.format(1000), "library.py")
    commit(repository)
    repository.write(source.format(800), "library.py")
    result = repository.run("--devperf-against=HEAD", "-k", "test_kernel")
    [case] = from_record(result.record).results
    now, base = case.utilizations()
    assert case.change_pct == 25
    assert now / base == pytest.approx(1.25)


def test_the_sides_agree_on_their_batch_size(repository):
    repository.write("def run(x): return steady(x, 9)", "library.py")
    repository.write(TESTS.replace("X)", "X[0, :4])"))
    commit(repository)
    repository.write("def run(x): return steady(x, 7)", "library.py")
    result = repository.run("--devperf-against=HEAD", "-k", "test_kernel")
    [case] = from_record(result.record).results
    assert case.measurement.description.batch_calls == case.other_side.description.batch_calls


@pytest.mark.parametrize("torch_imports_it", [False, True])
def test_the_base_is_a_fork_unless_that_would_load_the_heads_code(
    repository, monkeypatch, tmp_path, torch_imports_it
):
    """torch imports the packages that offer it a backend, and the project may be one."""
    starts = tmp_path / "starts"
    note = f"import os; print(os.getpid(), file=(f := open({str(starts)!r}, 'a'))); f.close()"
    repository.write(
        f"import sys\nif sys.argv[0] == '-c' and not sys.flags.isolated: {note}",
        tmp_path / "sitecustomize.py",
        header="",
    )
    repository.write("def load(): pass", "backend.py", header="")
    commit(repository)
    if torch_imports_it:
        info = tmp_path / "backend-1.dist-info"
        repository.write("Name: backend\nVersion: 1", info / "METADATA", header="")
        repository.write("[torch.backends]\nb = backend:load", info / "entry_points.txt", header="")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    result = repository.run("--devperf-against=HEAD", process="new")
    assert result.verdicts == ["pass", "pass"]
    assert len(starts.read_text().split()) == 1 + torch_imports_it


def test_the_build_runs_in_the_checkout(project):
    project.write(TESTS)
    project.write(SLOW, "library.in")
    commit(project)
    project.write(FAST, "library.py")
    built = project.run(
        "--devperf-against=HEAD", "--devperf-against-build=cp library.in library.py"
    )
    assert built.verdicts == ["improved", "pass"]
    failed = project.run(
        "--devperf-against=HEAD", "--devperf-against-build=echo no compiler; exit 9"
    )
    assert failed.ret == pytest.ExitCode.USAGE_ERROR
    failed.stderr.fnmatch_lines(["*failed with exit code 9*", "no compiler"])


@pytest.mark.skipif(not (shutil.which("ninja") and shutil.which("c++")), reason="needs a compiler")
def test_each_side_builds_its_own_jit_extension(project, tmp_path):
    project.write("""
        import ctypes
        from torch.utils.cpp_extension import load
        library = load("cost", [os.path.abspath("cost.cpp")], is_python_module=False)
        with open(os.environ["LOG"], "a") as log:
            print(library, file=log)
        def test_it(devperf): devperf(steady, X, ctypes.CDLL(library).cost())
    """)
    project.write('extern "C" int cost() { return 1000; }', "cost.cpp", header="")
    commit(project)
    project.write('extern "C" int cost() { return 1250; }', "cost.cpp", header="")
    places = {"TORCH_EXTENSIONS_DIR": tmp_path, "LOG": tmp_path / "log"}
    result = project.run("--devperf-against=HEAD", "-Wignore", process="forked", **places)
    assert result.verdicts == ["regressed"]
    assert len(set(places["LOG"].read_text().splitlines())) == 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
@pytest.mark.parametrize("stage", ["build", "test"])
def test_nothing_is_left_of_an_interrupted_run(project, tmp_path, stage, ending):
    marker = tmp_path / "pid"
    project.write(f"""
        def test_it(devperf):
            if in_worker():
                os.system("echo $$ > {marker}; exec sleep 600")
            devperf(steady, X)
    """)
    commit(project)
    command = ["pytest", "--devperf-against=HEAD"]
    if stage == "build":
        command.append(f"--devperf-against-build=echo $$ > {marker}; exec sleep 600")
    with forked.module(*command, env=os.environ | {"TMPDIR": str(tmp_path)}) as run:
        assert eventually(lambda: marker.exists() and marker.read_text())
        assert list(tmp_path.glob("devperf-*/base-*"))
        os.kill(run.pid, ending)
    assert eventually(lambda: not is_running(marker.read_text().strip()))
    assert eventually(lambda: not list(tmp_path.glob("devperf-*/")))


def test_another_environment(repository, tmp_path):
    venv.create(tmp_path, symlinks=True)
    result = repository.run(f"--devperf-against-python={tmp_path}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "has no pytest-devperf" in result.text
    both = repository.run("--devperf-against=HEAD", f"--devperf-against-python={tmp_path}")
    assert "--devperf-against with --devperf-against-python: " in both.text

    [packages] = tmp_path.glob("lib/*/site-packages")
    shared = [path for path in sys.path if path.endswith("site-packages")]
    lines = [f"import site; site.addsitedir({path!r})" for path in shared]
    (packages / "other.pth").write_text(
        "\n".join([*lines, "import os; os.environ['SLOWDOWN'] = '2'"])
    )
    repository.write("def run(x): return kernel(x)", "library.py")
    (packages / "extra-1.2.dist-info").mkdir()
    (packages / "extra-1.2.dist-info/METADATA").write_text("Name: extra\nVersion: 1.2")
    result = repository.run(f"--devperf-against-python={tmp_path}")
    assert result.verdicts == ["improved", "pass"]
    assert "Packages that differ from the base's: extra 1.2 -> none\n" in result.text


def test_a_side_that_hangs_is_named_with_its_place(project):
    project.write(
        "import time\nif in_worker(): time.sleep(600)\ndef test_it(devperf): devperf(kernel, X)"
    )
    commit(project)
    result = project.run("--devperf-against=HEAD", "--devperf-timeout=1")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "the base (HEAD) gave no answer within 1 s" in result.text


def test_bad_revisions(project, monkeypatch, tmp_path):
    project.write("def test_it(devperf): devperf(kernel, X)")
    assert "is not in a git repository" in project.run("--devperf-against=main").text
    commit(project)
    assert "there is no revision 'mian'" in project.run("--devperf-against=mian").text
    assert "no revision '--all'" in project.run("--devperf-against=--all").text
    assert "can't update" in project.run("--devperf-against=main", "--devperf-update").text

    git(project.path, "checkout", "-qb", "feature")
    git(tmp_path, "clone", "-q", "--depth=1", project.path.as_uri(), "clone")
    monkeypatch.chdir(tmp_path / "clone")
    advice = project.run("--devperf-against=origin/main").text.partition("Fetch it: git ")[2]
    git(tmp_path / "clone", *shlex.split(advice))
    assert project.run("--devperf-against=origin/main", "--collect-only").ret == 0
