"""Fresh processes: real workers, on the virtual clock."""

import json
import os
import sys

import forked
import pytest
from processes import eventually, is_running

from pytest_devperf.cli import main
from pytest_devperf.runner.workers import forks

LOGGED = """
    @pytest.mark.parametrize("index", range(2))
    def test_it(devperf, index, tmp_path):
        with open("pids", "a") as file:
            print(os.getpid(), file=file)
        if in_worker():
            exec(os.environ.get("IN_WORKER", ""))
        devperf.configure(name="first")
        devperf(steady, X)
        devperf.configure(name="second")
        devperf(kernel, X)
        assert tmp_path.exists()
"""


def pids(project):
    path = project.path / "pids"
    found = set(map(int, path.read_text().split())) - {os.getpid()}
    path.unlink()
    return found


@pytest.fixture
def recorded(project):
    project.write(LOGGED)
    project.run("--devperf-update")
    assert not pids(project)
    return project


def test_an_update_shares_fresh_processes_and_stores_their_spread(project):
    project.write(LOGGED)
    offset = "os.environ['SLOWDOWN'] = '1.2'"
    result = project.run("--devperf-update", "--devperf-processes=3", IN_WORKER=offset)
    assert (result.ret, len(pids(project))) == (0, 2)
    steady, varying = list(project.baselines().values())[:2]
    assert (steady["processes"], varying["processes"]) == (3, 3)
    assert varying["spread_pct"] > 4 * steady["spread_pct"]


def test_a_clear_pass_starts_no_process(recorded):
    assert set(recorded.run("--devperf").verdicts) == {"pass"}
    assert not pids(recorded)


def test_a_drop_is_confirmed_in_one_fresh_process(recorded):
    result = recorded.run("--devperf", f"--basetemp={recorded.path}-tmp", SLOWDOWN=2)
    assert result.verdicts == ["pass", "regressed"] * 2
    assert "in 2 processes" in result.cases[1]["reason"]
    assert result.text.count("PerformanceRegression") >= 2
    [worker] = pids(recorded)
    assert not is_running(worker)


def test_a_drop_that_fresh_processes_do_not_see_passes(recorded):
    result = recorded.run(
        "--devperf", "-k", "0", SLOWDOWN=1.3, IN_WORKER="os.environ['SLOWDOWN'] = '1'"
    )
    assert (result.ret, result.verdicts) == (0, ["pass", "pass"])


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("os._exit(7)", "exited with code 7"),
        ("raise MemoryError('no room')", "fails before it gets to the case (MemoryError: no room)"),
    ],
)
def test_without_a_worker_the_case_is_judged_in_place(recorded, fault, said):
    case = recorded.run("--devperf", "-k", "0", SLOWDOWN=2, IN_WORKER=fault).cases[1]
    assert case["verdict"] == "regressed"
    assert case["notes"] == [f"judged in place: a fresh process {said}"]


def test_no_worker_outlives_a_killed_run(recorded):
    hang = "open('hanging', 'w').write(str(os.getpid())); __import__('time').sleep(600)"
    environment = {**os.environ, "SLOWDOWN": "2", "IN_WORKER": hang}
    marker = recorded.path / "hanging"
    with forked.module("pytest", "--devperf", env=environment) as run:
        assert eventually(lambda: marker.exists() and marker.read_text())
        run.kill()
    assert eventually(lambda: not is_running(marker.read_text()))


def test_a_compiled_function_compiles_once(project):
    project.write("""
        def test_compiled(devperf):
            graphs = []
            backend = lambda graph, inputs: graphs.append(graph) or graph
            compiled = torch.compile(lambda x: x.sin() + 1, backend=backend)
            torch.testing.assert_close(devperf(compiled, X[:4].t()), X[:4].t().sin() + 1)
            assert len(graphs) == 1
    """)
    result = project.run("--devperf", "-Wignore", process="forked")
    assert (result.ret, result.verdicts) == (0, ["new"])


FORKED = """
    import numpy, random, sys

    def test_it(devperf):
        if in_worker():
            is_fork = "pytest_devperf.plugin.worker.fork_server" in sys.modules
            with open("seen", "a") as file:
                place = id(X) ^ X.data_ptr()
                print(is_fork, torch.rand(1).item(), numpy.random.rand(), place, file=file)
        devperf(kernel, X)
"""


def seen_in_workers(project, *options, **environment):
    project.write(FORKED)
    result = project.run("--devperf-update", "--devperf-processes=4", *options, **environment)
    assert (result.ret, project.baselines()["test_it.py::test_it"]["processes"]) == (0, 4)
    rows = map(str.split, (project.path / "seen").read_text().splitlines())
    return list(map(set, zip(*rows, strict=True)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_forks_share_neither_random_numbers_nor_addresses(project):
    is_fork, *others = seen_in_workers(project)
    assert is_fork == {"True"}
    assert all(len(values) > 1 for values in others)


def test_forking_can_be_turned_off(project):
    assert seen_in_workers(project, "--devperf-spawn")[0] == {"False"}


def test_a_server_with_a_thread_forks_nothing(project):
    start = (
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start(); "
    )
    project.monkeypatch.setattr(forks, "_BOOT", start + forks._BOOT)
    assert seen_in_workers(project)[0] == {"False"}


def test_a_worker_starts_without_pytests_cache(recorded):
    case = recorded.run("--devperf", "-pno:cacheprovider", SLOWDOWN=2).cases[1]
    assert "in 2 processes" in case["reason"]


def test_a_gain_is_confirmed_as_a_loss_is(recorded):
    assert "improved" in recorded.run("--devperf", SLOWDOWN=0.7).verdicts
    assert pids(recorded)
    in_worker = "os.environ['SLOWDOWN'] = '1'"
    assert set(recorded.run("--devperf", SLOWDOWN=0.7, IN_WORKER=in_worker).verdicts) == {"pass"}


def test_an_update_takes_two_processes_however_unsteady_a_case_is(project):
    project.write(LOGGED)
    (project.path / "pytest.ini").write_text(
        (project.path / "pytest.ini").read_text().replace("devperf_processes = 1", "")
    )
    count = "len(set(open('pids').read().split()))"
    offset = f"os.environ['SLOWDOWN'] = str(1 + {count} % 3 / 10)"
    assert project.run("--devperf-update", "-k0", IN_WORKER=offset).ret == 0
    assert [entry["processes"] for entry in project.baselines().values()] == [2, 2]


def test_shards_confirm_their_own_cases_and_merge_into_one_update(project, capsys):
    project.write("def test_a(devperf): devperf(steady, X)", "test_a.py")
    project.write(
        "@pytest.mark.parametrize('n', range(3))\ndef test_b(devperf, n): devperf(kernel, X)"
    )
    project.run("--devperf-update")
    paths = [project.path / f"{group}.json" for group in (1, 2)]
    for group, path in enumerate(paths, 1):
        options = "--splits=2", f"--group={group}", "--devperf-strict"
        result = project.run(*options, SLOWDOWN=2)
        assert (len(result.cases), result.record["gone"]) == (2, [])
        assert "judged in place" not in result.text
        path.write_text(json.dumps(result.record))
    assert main(["merge", *map(str, paths), "-o", "all.json"]) == main(["accept", "all.json"]) == 0
    assert [entry["latency_us"] for entry in project.baselines().values()] == [1000, *[2000] * 3]


def test_a_fork_that_has_imported_a_plugins_package_raises_no_warning(project, monkeypatch):
    monkeypatch.setattr(forks, "_SLOW_IMPORTS", ("anyio",))  # as transformers imports it
    project.write("import anyio\ndef test_it(devperf): devperf(kernel, X)")
    project.run("--devperf-update")
    [case] = project.run("--devperf", SLOWDOWN=2).cases
    assert "in 2 processes" in case["reason"]
