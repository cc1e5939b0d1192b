"""Real pytest runs of a given source."""

import json
import subprocess
import sys
import time


def pytest(folder, source, *arguments, env=None):
    """Returns the run's seconds."""
    (folder / "test_it.py").write_text(source)
    start = time.perf_counter()
    command = [sys.executable, "-m", "pytest", "-q", *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode and "regressed" not in done.stdout:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - start


def cases(folder, source, *arguments, env=None):
    pytest(folder, source, "--devperf-json=run.json", *arguments, env=env)
    return json.loads((folder / "run.json").read_text())["cases"]
