"""The README's path on the real CPU, with a slowdown too large for noise to matter."""

import os
import re
import subprocess
from pathlib import Path

import forked
import pytest

README = (Path(__file__).parents[2] / "README.md").read_text("utf-8")


@pytest.mark.timeout(600)
def test_record_slow_down_fail_both_ways_read_the_report_and_accept(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    outer = ("PYTEST_", "COV_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(outer)}
    environment |= forked.FEWER_PLUGINS

    def shell(line, exits=0):
        program, *arguments = line.split()
        if program == "git":
            identity = "-c", "user.name=test", "-c", "user.email=test@example.org"
            return subprocess.check_output(["git", *identity, *arguments], cwd=tmp_path, text=True)
        module = "pytest_devperf" if program == "devperf" else program
        done = forked.run(module, *arguments, folder=tmp_path, env=environment)
        assert done.returncode == exits
        return done.output

    example = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    library, test = example.split("def test_")
    (tmp_path / "kernels.py").write_text(library)
    (tmp_path / "test_norm.py").write_text(f"from kernels import *\ndef test_{test}")
    (tmp_path / ".gitignore").write_text("__pycache__\n")
    settings = "devperf_device = cpu", "devperf_max_time = 0.5", "devperf_tolerance = 80"
    (tmp_path / "pytest.ini").write_text("\n".join(["[pytest]", *settings]))
    shell("git init -b main")
    assert "1 passed" in shell("pytest")
    assert "Recorded 1 baseline" in shell("pytest --devperf-update --devperf-processes=2")
    shell("git add .")
    shell("git commit -m baselines")

    shell("git checkout -b slower")
    waste = "    for _ in range(20):\n        x.sin()\n    return x *"
    (tmp_path / "kernels.py").write_text(library.replace("    return x *", waste))
    shell("git commit -am slower")
    paired = shell("pytest --devperf-against=main --devperf-html=report.html", exits=1)
    stored = shell("pytest --devperf-json=run.json --devperf-markdown=summary.md", exits=1)
    reports = [(tmp_path / name).read_text("utf-8") for name in ("report.html", "summary.md")]
    for text in (paired, stored, *reports):
        assert "new: aten::sin ×20" in text

    assert "Recorded 1 baseline" in shell("devperf accept run.json")
    assert '+   "summary"' in shell("git diff")
    shell("pytest --devperf")
