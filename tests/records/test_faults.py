"""Whatever happens during an update, the old file or the new one is there, whole."""

import random
import shlex
import subprocess
import sys

import pytest
from synthetic import baseline, result, run

from pytest_devperf.reports import FORMATS
from pytest_devperf.verdicts.baselines.store import BASELINES, BaselineStore

ENTRY = baseline(random.Random(0))

KILLED_AT_EACH_LINE = """
import dataclasses, itertools, os, signal, sys
from pathlib import Path
from pytest_devperf.verdicts.baselines.store import BaselineStore

store = BaselineStore(Path(sys.argv[1]))
path = store.path("cpu")
old = path.read_bytes()
slower = {key: dataclasses.replace(e, latency_us=9.0) for key, e in store.entries("cpu").items()}
store.update("cpu", slower)
names = {old: "old", path.read_bytes(): "new"}

def kill_when_due(frame, event, argument):
    if Path(frame.f_code.co_filename).name in ("entry_file.py", "writing.py"):
        if next(lines) == moment:
            os.kill(os.getpid(), signal.SIGKILL)
        return kill_when_due

for moment in itertools.count():
    path.write_bytes(old)
    if not os.fork():
        lines = itertools.count()
        sys.settrace(kill_when_due)
        store.update("cpu", slower)
        os._exit(0)
    killed = os.WIFSIGNALED(os.wait()[1])
    print(names.get(path.read_bytes(), "torn"), flush=True)
    if not killed:
        break
"""

ADDING = """
import sys
from pathlib import Path
from pytest_devperf.verdicts.baselines.store import BaselineStore

store = BaselineStore(Path(sys.argv[1]))
entry = store.entries("cpu")["a"]
print(flush=True)
input()
for number in range(20):
    store.update("cpu", {f"{sys.argv[2]}{number}": entry})
"""


@pytest.fixture
def store(tmp_path):
    store = BaselineStore(tmp_path / "baselines")
    store.update("cpu", {"a": ENTRY, "b": ENTRY})
    return store


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_sigkill_at_every_line_of_an_update(store):
    command = [sys.executable, "-c", KILLED_AT_EACH_LINE, store.folder]
    states = subprocess.check_output(command, text=True).split()
    assert len(states) > 50
    assert set(states) == {"old", "new"}
    assert states == sorted(states, reverse=True)
    assert list(store.folder.iterdir()) == [store.path("cpu")]


def test_updates_by_several_processes_at_once_are_all_kept(store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", ADDING, store.folder]
    processes = [subprocess.Popen([*command, name], **pipes) for name in "xyz"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    for process in processes:
        process.communicate()
    assert len(BASELINES.read(store.path("cpu"))) == 62


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        ("(cat /dev/zero > disk/filler || true)", "No space left on device"),
        ("mount -o remount,bind,ro disk", "Read-only file system"),
    ],
    ids=["full", "read-only"],
)
def test_a_real_disk_that_takes_nothing(tmp_path, spoil, cause):
    def on_a_small_disk(script):
        script = f"mount -t tmpfs -o size=64k none disk && {script}"
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "disk").mkdir()
    if sys.platform != "linux" or on_a_small_disk("true").returncode:
        pytest.skip("it needs the right to mount a disk of its own")
    for name, slowdown in (("old", 1), ("new", 2)):
        FORMATS["json"].write([run(result("k", slowdown))], tmp_path / f"{name}.json")
    accept = f"{shlex.quote(sys.executable)} -m pytest_devperf accept --baselines disk/baselines"
    done = on_a_small_disk(
        f"{accept} old.json && cp -r disk/baselines before && {spoil} 2> /dev/null"
        f" && {{ {accept} new.json; echo exit $?; diff -r before disk/baselines; }}"
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "exit 2")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
