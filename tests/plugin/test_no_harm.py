"""A user's files, repository and machine are as a plain run would leave them."""

import os
import signal
import subprocess
import sys

import forked
import pytest
from processes import eventually, is_running
from repositories import commit, git

from pytest_devperf.cli import main
from pytest_devperf.runner import landlock

SETTINGS = """
    import shutil

    @pytest.fixture(scope="{scope}", autouse=True)
    def settings():
        shutil.move("settings.cfg", "settings.bak")
        with open("settings.cfg", "w") as file: file.write("for the test")
        yield
        shutil.move("settings.bak", "settings.cfg")
"""
TESTS = """
    def test_one(devperf): devperf(kernel, X)
    def test_two(devperf): devperf(kernel, X)
"""


def guard(project, scope="session"):
    """Two processes that hold this fixture at once lose the file."""
    project.write(SETTINGS.format(scope=scope), "conftest.py")
    file = project.path / "settings.cfg"
    file.write_text("the user's")
    return lambda: file.exists() and file.read_text() == "the user's"


@pytest.mark.parametrize("scope", ["session", "function"])
@pytest.mark.parametrize("arguments", [(), ("-x",), ("-n", "1")], ids=str)
def test_one_process_holds_fixtures_at_a_time(project, scope, arguments):
    is_intact = guard(project, scope)
    project.write(TESTS)
    assert project.run("--devperf-update", "--devperf-processes=3", *arguments).ret == 0
    assert is_intact()
    result = project.run("--devperf", *arguments, SLOWDOWN=2)
    assert "in 2 processes" in result.cases[0]["reason"]
    result.assert_outcomes(failed=1 if "-x" in arguments else 2)
    assert is_intact()


def test_a_paired_run_keeps_to_that_on_either_side(project):
    is_intact = guard(project)
    project.write("import library\ndef test_it(devperf): devperf(steady, X, library.COST)")
    project.write("COST = 1000", "library.py")
    commit(project)
    project.write("COST = 2000", "library.py")
    assert project.run("--devperf-against=HEAD", process="forked").verdicts == ["regressed"]
    assert is_intact()
    same_code = f"--devperf-against-python={sys.executable}"
    assert project.run(same_code, process="forked").verdicts == ["pass"]
    assert is_intact()


def test_ranks_and_the_controller_take_turns(project):
    project.write("""
        @pytest.fixture(scope="session", autouse=True)
        def exclusive():
            if os.environ.get("RANK", "0") == "0":
                os.mkdir("held")
                yield
                os.rmdir("held")
            else:
                yield

        def test_before(devperf): devperf(steady, X)

        @pytest.mark.devperf(group=2)
        def test_on_two(devperf): devperf(steady, X)

        @pytest.mark.devperf(group=3)
        def test_on_three(devperf): devperf(steady, X)
        def test_after(devperf): devperf(steady, X)
    """)
    project.run().assert_outcomes(passed=4)
    assert not (project.path / "held").exists()


STUCK = """
    import pathlib, signal, time
    def test_it(devperf):
        if in_worker():
            {mask}
            pathlib.Path("pid").write_text(str(os.getpid()))
            time.sleep(600)
        devperf(steady, X)
"""
DEAF = "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])"


@pytest.mark.parametrize(
    ("number", "mask"),
    [(signal.SIGINT, ""), (signal.SIGTERM, ""), (signal.SIGKILL, ""), (signal.SIGINT, DEAF)],
    ids=["Ctrl-C", "SIGTERM", "SIGKILL", "a worker that takes no signal"],
)
def test_a_worker_ends_with_its_teardown(project, number, mask):
    is_intact = guard(project)
    project.write(STUCK.format(mask=mask))
    pid = project.path / "pid"
    with forked.module("pytest", "--devperf-update", "--devperf-processes=2") as run:
        assert eventually(lambda: pid.exists() and pid.read_text())
        os.kill(run.pid, number)
    if number == signal.SIGKILL:
        assert eventually(lambda: not is_running(pid.read_text()))
    assert is_intact()
    assert not is_running(pid.read_text())


def test_no_process_runs_a_fixture_after_one_has_died_holding_it(project):
    guard(project)
    project.write("def test_it(devperf): os._exit(3) if in_worker() else devperf(steady, X)")
    project.run("--devperf-update", "--devperf-processes=4")
    assert (project.path / "settings.bak").read_text() == "the user's"


SCRIPT = """
    import pathlib, triton.testing
    kept_open = open("open.txt", "w")
    with open("results.csv", "w") as results, open("log.txt", "a") as log:
        for rows in (8, 16, 32):
            x = X[:rows]
            line = rows, in_worker(), triton.testing.do_bench(lambda: kernel(x)) > 0
            for file in (results, log, kept_open):
                print(*line, file=file)
            torch.save(line, "last.pt")
            pathlib.Path(f"{os.getpid()}.out").touch()
"""


def test_a_scripts_files_end_as_after_one_run(project):
    pytest.importorskip("triton")
    import torch

    project.write(SCRIPT, "bench.py")
    options = "--devperf-script=bench.py", "--devperf-update", "--devperf-processes=3"
    assert project.run(*options, "-Wignore", process="forked").ret == 0
    for name in ("results.csv", "log.txt"):
        assert (project.path / name).read_text() == "8 False True\n16 False True\n32 False True\n"
    assert "True True" not in (project.path / "open.txt").read_text()
    assert torch.load(project.path / "last.pt") == (32, False, True)
    assert len(list(project.path.glob("*.out"))) == 1


@pytest.fixture
def history(project):
    project.write("def run(x): return steady(x)", "library.py")
    project.write("import library\ndef test_it(devperf): devperf(library.run, X)")
    commit(project)

    def change(source):
        project.write(source, "library.py")
        git(project.path, "commit", "-qam", "change")

    return change


def test_gits_variables_never_lead_a_command_to_the_users_repository(project, history, monkeypatch):
    history("def run(x): return steady(x, 2000)")
    home = project.path / ".git"

    def state():
        return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}

    before = state()
    monkeypatch.setattr("pytest_devperf.cli.bisect.scratch_clone.Popen", forked.popen)
    places = {
        "DIR": home,
        "COMMON_DIR": home,
        "WORK_TREE": project.path,
        "INDEX_FILE": home / "index",
    }
    for name, place in places.items():
        monkeypatch.setenv(f"GIT_{name}", str(place))
    assert main(["bisect", "HEAD^", "HEAD", "--build", "git config built.at here || true"]) == 0
    assert state() == before


def test_sigterm_leaves_no_process_of_a_bisection(project, history, tmp_path):
    pids = tmp_path / "pids"
    history(f"""
        import time
        def run(x):
            with open({str(pids)!r}, "w") as file: file.write(str(os.getpid()))
            time.sleep(600)
    """)
    command = [sys.executable, "-m", "pytest_devperf", "bisect", "HEAD^", "HEAD"]
    with subprocess.Popen(command) as bisection:
        assert eventually(lambda: pids.exists() and pids.read_text())
        bisection.terminate()
    assert not is_running(pids.read_text())


def test_a_worker_leaves_the_runs_log_file_alone(project):
    project.configure("log_file = run.log")
    project.write("""
        import logging
        def test_it(devperf):
            logging.warning("in a worker: %s", in_worker())
            devperf(steady, X)
    """)
    project.run("--devperf-update", "--devperf-processes=2")
    assert (project.path / "run.log").read_text().strip().endswith("in a worker: False")


def test_nothing_is_taken_out_of_a_buffer_or_a_remembered_result(project):
    project.write("""
        import collections
        EVENTS = collections.deque(maxlen=10**6)
        CALLS = iter(range(10**9))

        def log(x):
            EVENTS.append(next(CALLS))
            return steady(x)

        def test_buffer(devperf):
            devperf(log, X)
            assert list(EVENTS) == list(range(next(CALLS)))

        class Remembering:
            result = None

            def __call__(self, x):
                if self.result is None:
                    self.result = steady(x)
                assert self.result.all()
                return self.result

        def test_result(devperf):
            devperf(Remembering(), X)
            assert devperf.result.row["Avg latency(us)"] == 1000
    """)
    result = project.run("--devperf")
    assert result.ret == 0
    assert result.cases[0]["measurement"]["description"]["observations"]["metrics"]["leak"] == {
        "bytes": 0
    }


@pytest.mark.skipif(not landlock.version(), reason="hooks are rehearsed under Landlock")
@pytest.mark.parametrize("hooks", [("sessionstart", "sessionfinish"), ("configure", "unconfigure")])
@pytest.mark.parametrize("wrapper", [False, True])
def test_no_worker_repeats_what_a_session_hook_does_to_files(project, hooks, wrapper):
    start, end = hooks
    if wrapper and start == "configure":
        start = "sessionstart"  # pytest allows no wrapper around the other
    around = "yield" if wrapper else ""
    conftest = f"""
        import shutil

        @pytest.hookimpl(wrapper={wrapper})
        def pytest_{start}():
            shutil.move("settings.cfg", "settings.bak")
            {around}
            with open("settings.cfg", "w") as file: file.write("for the test")

        @pytest.hookimpl(wrapper={wrapper})
        def pytest_{end}():
            {around}
            shutil.move("settings.bak", "settings.cfg")
    """
    project.write(conftest, "conftest.py")
    project.write("def pytest_configure(config): config.is_set_up = True", "more/conftest.py")
    project.write(
        """
        def test_it(devperf, pytestconfig):
            assert pytestconfig.is_set_up
            with open("settings.cfg") as file: assert file.read() == "for the test"
            devperf(steady, X)
        """,
        "more/test_it.py",
    )
    (project.path / "settings.cfg").write_text("the user's")
    assert project.run("--devperf-update", "--devperf-processes=3").ret == 0
    assert [entry["processes"] for entry in project.baselines().values()] == [3]
    assert (project.path / "settings.cfg").read_text() == "the user's"
