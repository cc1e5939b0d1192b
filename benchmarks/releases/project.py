"""A repository whose tests run the releases that one of its files names."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from .pairs import DEPENDENCIES

HERE = Path(__file__).parent
CONFTEST = """\
import pathlib, sys
sys.path += pathlib.Path(__file__).with_name("folders.txt").read_text().splitlines()
"""
TEST = """\
import pytest, torch
from cases import CASES

@pytest.mark.parametrize("name", CASES)
def test_case(devperf, name):
    torch.manual_seed(0)
    devperf(*CASES[name]())
"""


def installed(cache, name, *arguments):
    folder = cache / "site-packages" / name
    if not folder.exists():
        command = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={folder}"]
        subprocess.run([*command, *arguments], check=True)
    return str(folder)


class Project:
    def __init__(self, folder, cache):
        self._folder = folder
        self._cache = cache
        self._shared = installed(cache, "shared", *DEPENDENCIES)
        for name in ("cases.py", "loop.py"):
            shutil.copy(HERE / name, folder)
        (folder / "conftest.py").write_text(CONFTEST)
        (folder / "test_cases.py").write_text(TEST)
        (folder / ".gitignore").write_text("__pycache__\nrun.json\n")
        self._git("init", "-q")

    def use(self, releases):
        """`releases` are such as `timm==1.0.12`."""
        folders = [installed(self._cache, each, "--no-deps", each) for each in releases]
        (self._folder / "folders.txt").write_text("\n".join([*folders, self._shared]))

    def commit(self):
        self._git("add", ".")
        self._git("commit", "-q", "--allow-empty", "-m", "releases")

    def loop(self):
        command = [sys.executable, "loop.py"]
        # Otherwise glibc's history decides whether a temporary gets fresh pages, at twice the time.
        steady = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
        variables = os.environ | steady | {"PYTHONWARNINGS": "ignore"}
        output = subprocess.check_output(command, cwd=self._folder, env=variables)
        return json.loads(output.splitlines()[-1])

    def seconds(self, names, *options):
        tests = [f"test_cases.py::test_case[{name}]" for name in names]
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, *options]
        start = time.perf_counter()
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(done.stdout + done.stderr)
        return time.perf_counter() - start

    def gate(self, names, *options):
        """Each case in the run record, by its name."""
        if not names:
            return {}
        self.seconds(names, "--devperf-json=run.json", *options)
        cases = json.loads((self._folder / "run.json").read_text())["cases"]
        return {case["id"].partition("[")[2].rstrip("]"): case for case in cases}

    def _git(self, *arguments):
        author = "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.org"
        subprocess.run(["git", *author, *arguments], cwd=self._folder, check=True)
