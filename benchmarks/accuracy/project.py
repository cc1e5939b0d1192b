"""A user's repository with the kernels in it, and real pytest runs in it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from pytest_devperf.store.baselines import BASELINES

HERE = Path(__file__).parent
TEST = """\
import pytest
from planted import CASES, build

@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{{case[0]}}-{{case[2]}}")
def test_kernel({fixture}, case):
    {fixture}(*build(*case[:2], wait={wait}))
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


class Project:
    def __init__(self, folder, device):
        self.folder, self.device = folder, device
        self._recorded_seconds = {}
        shutil.copy(HERE / "kernels.py", folder)
        shutil.copy(HERE / "models.py", folder)
        (folder / "pytest.ini").write_text(f"[pytest]\ndevperf_device = {device}\n")
        for fixture in ("devperf", "benchmark"):
            source = TEST.format(fixture=fixture, wait=fixture == "benchmark")
            (folder / f"test_{fixture}.py").write_text(source)
        shutil.copytree(HERE / "corpus", folder / "corpus")
        (folder / "test_corpus.py").write_text(CORPUS_TEST)
        (folder / "state.py").write_text("APPLIED = False")
        planted = (HERE / "planted.py").read_text()
        (folder / "planted.py").write_text(planted.replace("PLANTING = True", "PLANTING = False"))
        git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "base"]):
            subprocess.run([*git, *step], cwd=folder, check=True)
        (folder / "planted.py").write_text(planted)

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
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
            cwd=self.folder,
            env=os.environ
            | {
                "CASES": json.dumps(cases),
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
        record, seconds = self._pytest(
            cases, "test_devperf.py", "--devperf-json=output.json", *options
        )
        if "--devperf-update" in options:
            for (kernel, *_), case in zip(cases, record["cases"], strict=True):
                self._recorded_seconds[kernel] = case["row"]["Avg latency(us)"] / 1e6
        return record, seconds

    def corpus(self, applied, *options):
        (self.folder / "state.py").write_text(f"APPLIED = {applied}")
        return self._pytest([], "test_corpus.py", "--devperf-json=output.json", *options)

    def peer(self, cases):
        """Each kernel's median, which `--benchmark-compare-fail=median:...` would compare."""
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
