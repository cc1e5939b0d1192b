import json
import os
import sys
import textwrap
from pathlib import Path

import forked
import pytest
import virtual_machine
from _pytest.pytester import SysModulesSnapshot

from pytest_devperf import virtual_gpu
from pytest_devperf.reports.lines import WIDTH
from pytest_devperf.runner.workers.group import WorkerGroup

HEADER = """\
import os, pytest, torch
from virtual_machine import in_worker, kernel, spend, steady
X = torch.ones(256, 1024)
"""


def unwrapped(text):
    """With each line that the plugin has broken at its width joined again."""
    lines = []
    for line in text.splitlines():
        indent = len(line) - len(line.lstrip())
        last = lines[-1] if lines else ""
        goes_on = line.strip() and indent == len(last) - len(last.lstrip()) + 4
        if goes_on and len(last) + 1 + len(line.split()[0]) > WIDTH:
            lines[-1] += " " + line.strip()
        else:
            lines.append(line)
    return "\n".join(lines)


class Project:
    """A user's project on the virtual machine. Updates use one process unless a test says so."""

    def __init__(self, pytester, monkeypatch):
        self.pytester, self.path, self.monkeypatch = pytester, pytester.path, monkeypatch
        self.baseline_file = self.path / "baselines" / "cpu-virtual-1t.json"
        self.started = []  # the size of each group of workers that a run in this process started
        self.configure()

    def configure(self, *lines):
        keys = ["addopts = -p virtual_machine --strict-markers", "filterwarnings = error"]
        keys += ["devperf_device = cpu", "devperf_peak = 10", "devperf_processes = 1"]
        (self.path / "pytest.ini").write_text("\n".join(["[pytest]", *keys, *lines]))

    def write(self, source, name="test_it.py", header=HEADER):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header + textwrap.dedent(source), encoding="utf-8")
        return path

    def run(self, *arguments, process="this", **environment):
        """It runs in "this" process or a "forked" one, with forked workers, or in a "new" one."""
        record = self.path.parent / f"{self.path.name}.json"
        record.unlink(missing_ok=True)
        if any(str(argument).startswith("--devperf") for argument in arguments):
            arguments = (f"--devperf-json={record}", *arguments)
        with self.monkeypatch.context() as patch:
            patch.setattr(sys, "dont_write_bytecode", True)
            for name, value in {"PYTHONDONTWRITEBYTECODE": 1, **environment}.items():
                patch.setenv(name, str(value))
            runners = {"this": self.pytester.runpytest, "new": self.pytester.runpytest_subprocess}
            result = (runners | {"forked": self._run_forked})[process](*arguments)
        assert not virtual_gpu.is_installed(), "a GPU target can't be undone; use a new process"
        result.text = unwrapped(f"{result.stdout}\n{result.stderr}")
        result.record = json.loads(record.read_text(encoding="utf-8")) if record.exists() else None
        result.cases = result.record["cases"] if result.record else []
        result.verdicts = [case["verdict"] for case in result.cases]
        return result

    def _run_forked(self, *arguments):
        child = forked.run("pytest", *arguments)
        lines = child.output.splitlines(), child.errors.splitlines()
        return pytest.RunResult(child.returncode, *lines, duration=0)

    def baselines(self):
        """Each entry with its details."""
        stored = json.loads(self.baseline_file.read_text(encoding="utf-8"))
        entries = {key: stored["details"][key] | own for key, own in stored["baselines"].items()}
        for entry in entries.values():
            del entry["summary"]
        return entries


@pytest.fixture
def keep_torch_imported(monkeypatch):
    """pytester forgets what a run imported, and parts of torch can't be imported twice."""
    restore, installed = SysModulesSnapshot.restore, (sys.prefix, sys.base_prefix)

    def restore_but_libraries(snapshot):
        libraries = {
            name: module
            for name, module in sys.modules.items()
            if name.startswith(("torch", "pytest_devperf"))
            or str(getattr(module, "__dict__", {}).get("__file__")).startswith(installed)
        }
        restore(snapshot)
        sys.modules.update(libraries)

    monkeypatch.setattr(SysModulesSnapshot, "restore", restore_but_libraries)


@pytest.fixture
def project(keep_torch_imported, pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(virtual_machine.__file__).parent), prepend=os.pathsep)
    monkeypatch.setenv("COLUMNS", "200")
    # pytest prints differently where it finds itself under xdist.
    for name in [name for name in os.environ if name.startswith("PYTEST_XDIST_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PYTEST_ADDOPTS", forked.FEWER_PLUGINS["PYTEST_ADDOPTS"])
    # A tracer on this suite doesn't slow the virtual clock.
    monkeypatch.setattr("pytest_devperf.calls.frames.active_tracer", lambda: "")
    # Each run's fork server would import all that earlier tests have, which takes seconds.
    monkeypatch.setattr("pytest_devperf.runner.workers.forks._SLOW_IMPORTS", ())
    for module in ("process", "forks"):
        monkeypatch.setattr(f"pytest_devperf.runner.workers.{module}.Popen", forked.popen)
    project = Project(pytester, monkeypatch)

    def start(recipe, slot, size, *rest):
        project.started.append(size)
        return WorkerGroup(recipe, slot, size, *rest)

    monkeypatch.setattr("pytest_devperf.runner.workers.pool.WorkerGroup", start)
    return project


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """One for all of xdist's workers, since each test has a home of its own."""
    own = tmp_path_factory.getbasetemp()
    return (own.parent if own.name.startswith("popen") else own) / "virtual-gpu"


@pytest.fixture
def gpu(project, cache, monkeypatch):
    monkeypatch.setenv("DEVPERF_CACHE_DIR", str(cache))
    (project.path / "pytest.ini").write_text("[pytest]")
    run = project.run
    project.run = lambda *arguments, **variables: run(*arguments, process="new", **variables)
    return project
