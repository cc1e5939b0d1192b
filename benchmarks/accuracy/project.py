"""A user's repository with the kernels in it, and real pytest runs in it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from pytest_devperf.verdicts.baselines.store import BASELINES

HERE = Path(__file__).parent
TEST = """\
import pytest
from planted import CASES, build

@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{{case[0]}}-{{case[1]}}")
def test_kernel({fixture}, case):
    {fixture}(*build(*case, wait={wait}))
"""
CORPUS_TEST = """\
import pytest, torch
from corpus import CHANGES
from state import APPLIED

@pytest.mark.parametrize("name", CHANGES)
def test_change(devperf, device_context, name):
    torch.manual_seed(0)
    with torch.device(device_context.device):
        call = CHANGES[name].build(APPLIED)
    devperf(*call)
"""
AGAINST = "--devperf-against=HEAD^"


def _without(loss):
    return "bare" if isinstance(loss, str) else 0


class Project:
    def __init__(self, folder, device):
        self.device = device
        self._packages = folder / "site-packages"
        self.folder = folder = folder / "project"
        self._recorded_seconds = {}
        folder.mkdir()
        for name in ("kernels.py", "models.py", "planted.py"):
            shutil.copy(HERE / name, folder)
        (folder / ".gitignore").write_text("__pycache__\n.benchmarks\noutput.json\n")
        (folder / "pytest.ini").write_text(f"[pytest]\ndevperf_device = {device}\n")
        for fixture in ("devperf", "benchmark"):
            source = TEST.format(fixture=fixture, wait=fixture == "benchmark")
            (folder / f"test_{fixture}.py").write_text(source)
        shutil.copytree(HERE / "corpus", folder / "corpus")
        (folder / "test_corpus.py").write_text(CORPUS_TEST)
        (folder / "state.py").write_text("APPLIED = False")
        self.install_dependency(0)
        self._git("init", "-q")
        self.commit(**{"losses.py": "LOSSES = {}"})

    def _git(self, *arguments):
        git = "git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"
        subprocess.run([*git, *arguments], cwd=self.folder, check=True)

    def commit(self, **files):
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self._git("add", ".")
        self._git("commit", "-q", "--allow-empty", "-m", "change")
        shutil.rmtree(self.folder / "__pycache__", ignore_errors=True)  # it goes by whole seconds

    def _commit_losses(self, cases):
        losses = {f"{kernel}-{repeat}": loss for kernel, loss, repeat in cases}
        self.commit(**{"losses.py": f"LOSSES = {losses}"})

    def install_dependency(self, loss):
        """A package outside the tree. Each of its releases slows every kernel by its own loss."""
        shutil.rmtree(self._packages, ignore_errors=True)
        metadata = self._packages / f"dependency-1.{loss}.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: dependency\nVersion: 1.{loss}\n")
        (metadata / "top_level.txt").write_text("dependency\n")
        (self._packages / "dependency.py").write_text(f"LOSS = {loss}")

    @contextlib.contextmanager
    def neighbour(self, present):
        if not present:
            yield
            return
        command = [sys.executable, str(HERE / "neighbour.py"), self.device]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            yield

    def _pytest(self, cases, *arguments):
        output = self.folder / "output.json"
        output.unlink(missing_ok=True)
        inherited = [os.environ.get("PYTHONPATH")]
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
            cwd=self.folder,
            env=os.environ
            | {
                "CASES": json.dumps([[kernel, repeat] for kernel, _, repeat in cases]),
                "PYTHONPATH": os.pathsep.join([str(self._packages), *filter(None, inherited)]),
                "DEVICE": self.device,
                "RECORDED_SECONDS": json.dumps(self._recorded_seconds),
            },
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - start
        if done.returncode not in (0, 1) or not output.exists():
            sys.exit(done.stdout + done.stderr)
        return json.loads(output.read_text()), seconds

    def devperf(self, cases, *options):
        """The losses are committed, after a commit without them for a paired run's base."""
        self._commit_losses([kernel, _without(loss), repeat] for kernel, loss, repeat in cases)
        self._commit_losses(cases)
        record, seconds = self._pytest(
            cases, "test_devperf.py", "--devperf-json=output.json", *options
        )
        if "--devperf-update" in options:
            for (kernel, *_), case in zip(cases, record["cases"], strict=True):
                self._recorded_seconds[kernel] = case["row"]["Avg latency(us)"] / 1e6
        return record, seconds

    def corpus(self, applied, *options):
        for state in (False, applied):
            self.commit(**{"state.py": f"APPLIED = {state}"})
        return self._pytest([], "test_corpus.py", "--devperf-json=output.json", *options)

    def peer(self, cases):
        """Each kernel's median, which `--benchmark-compare-fail=median:...` would compare."""
        self._commit_losses(cases)
        saved, seconds = self._pytest(cases, "test_benchmark.py", "--benchmark-json=output.json")
        medians = {entry["param"]: entry["stats"]["median"] for entry in saved["benchmarks"]}
        return [medians[f"{kernel}-{repeat}"] for kernel, _, repeat in cases], seconds

    def baselines(self):
        [path] = (self.folder / "baselines").iterdir()
        return path, BASELINES.read(path)

    def forget_baselines(self):
        shutil.rmtree(self.folder / "baselines", ignore_errors=True)

    def spread_baselines(self, recordings, repeats):
        """Give each repeat of a kernel that kernel's entry from one of the recordings, in turn."""
        entries = {
            key.replace("-0]", f"-{repeat}]"): entry
            for repeat in range(repeats)
            for key, entry in recordings[repeat % len(recordings)].items()
        }
        BASELINES.write(self.baselines()[0], entries)
