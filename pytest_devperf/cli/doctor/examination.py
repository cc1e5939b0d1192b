"""Running the doctor's checks, each in a pytest of its own and under a time limit."""

import json
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen, TimeoutExpired
from typing import Any, Literal
from xml.etree import ElementTree

from ...errors import InputError
from ...records.result import Result
from ...reports import record
from ...runner.workers.process import inherited_environment, kill_tree
from ...units import OUTPUT_SHOWN, counted
from ...verdicts.baselines.store import BaselineStore
from .tolerance import supported_tolerance

_USAGE_ERROR = 4  # pytest's exit code
_INI = "[pytest]\njunit_family = xunit1\naddopts = -q --tb=short -p no:cacheprovider\n"


@dataclass
class Diagnosis:
    name: str
    outcome: Literal["ok", "skipped", "failed"]
    detail: str
    facts: dict[str, str] = field(default_factory=dict, repr=False)


class Examination:
    """The checks come one by one, and the attributes are whole after the last."""

    def __init__(self, folder: Path, device: str | None, timeout: float) -> None:
        self._folder = folder
        self._timeout = timeout
        self._options = [] if device is None else [f"--devperf-device={device}"]
        self._children: list[Popen[bytes]] = []
        self.device = device or "the default device"
        self.advice = list[str]()
        self.tolerance_pct: float | None = None
        shutil.copy(Path(__file__).with_name("checks.py"), folder / "test_doctor.py")
        (folder / "pytest.ini").write_text(_INI)

    def checks(self) -> Iterator[Diagnosis]:
        timers = self._run("timers")
        self.device = timers.facts.get("device", self.device)
        self.advice = json.loads(timers.facts.get("advice", "[]"))
        yield timers
        # These time nothing, so they can run side by side, if the device lets them.
        alone = any("compute-mode" in line for line in self.advice)
        with ThreadPoolExecutor(1 if alone else 3) as pool:
            try:
                yield from pool.map(self._run, ("streams", "graphs", "ranks"))
            except BaseException:  # Ctrl-C reaches only this thread
                for child in self._children:
                    kill_tree(child)
                raise
        if timers.outcome == "failed":
            yield from (
                Diagnosis(n, "skipped", "it needs the timers") for n in ("process", "noise")
            )
            return
        recorded = self._second_process()
        yield recorded
        has_baselines = (self._folder / "baselines").exists()
        yield self._noise() if has_baselines else Diagnosis("noise", "skipped", recorded.detail)

    def _second_process(self) -> Diagnosis:
        check, results = self._gate("process", "--devperf-update", "--devperf-processes=4")
        if check.outcome != "ok":
            return check
        for result in results:
            if not result.measurement or len(result.measurement.readings) < 2:
                return Diagnosis("process", "failed", "; ".join(result.notes) or result.reason)
        return Diagnosis("process", "ok", "other processes measure the same cases")

    def _noise(self) -> Diagnosis:
        check, results = self._gate("noise", "--devperf-tolerance=50")
        if check.outcome != "ok":
            return check
        store = BaselineStore(self._folder / "baselines")
        baselines = list(store.entries(results[0].origin.device_class).values())
        changes = [result.change_pct or 0.0 for result in results]
        self.tolerance_pct = supported_tolerance(baselines, changes)
        detail = (
            f"{counted(len(results), 'unchanged kernel')} read within {max(map(abs, changes)):.1f}%"
            f", and processes spread by up to {max(each.spread for each in baselines):.1%}"
        )
        return Diagnosis("noise", "ok" if self.tolerance_pct else "failed", detail)

    def _gate(self, name: str, *options: str) -> tuple[Diagnosis, list[Result]]:
        path = self._folder / f"{name}.json"
        check = self._run(name, "kernel", *options, f"--devperf-json={path}")
        return check, list(record.read(path).results) if check.outcome == "ok" else []

    def _run(self, name: str, test: str = "", *options: str) -> Diagnosis:
        xml = self._folder / f"{name}.xml"
        log = self._folder / f"{name}.log"
        command = [sys.executable, "-m", "pytest", f"test_doctor.py::test_{test or name}"]
        command += [f"--junitxml={xml}", *self._options, *options]
        variables = inherited_environment() | {"PYTEST_ADDOPTS": "", "TMPDIR": str(self._folder)}
        with log.open("wb") as output:
            streams: dict[str, Any] = {"stdin": DEVNULL, "stdout": output, "stderr": STDOUT}
            child = Popen(
                command, cwd=self._folder, env=variables, start_new_session=True, **streams
            )
        self._children.append(child)
        try:
            code = child.wait(self._timeout)
        except TimeoutExpired:
            late = f"no end within {self._timeout:g} s. If it is only slow, raise --timeout"
            return Diagnosis(name, "failed", late)
        finally:
            kill_tree(child)
            child.wait()
        said = log.read_text(errors="replace").strip()[-OUTPUT_SHOWN:]
        if code == _USAGE_ERROR and "--devperf-device: " in said:
            raise InputError(f"--device: {said.partition('--devperf-device: ')[2]}")
        if not xml.exists():
            return Diagnosis(name, "failed", f"pytest ended with code {code}:\n{said}")
        return _outcome(name, ElementTree.parse(xml), code, said)


def _outcome(name: str, tree: Any, code: int, said: str) -> Diagnosis:
    facts = {each.get("name"): each.get("value") for each in tree.iter("property")}
    if code:
        faults = (*tree.iter("failure"), *tree.iter("error"))
        return Diagnosis(name, "failed", next((f.get("message") for f in faults), said), facts)
    for skipped in tree.iter("skipped"):
        return Diagnosis(name, "skipped", skipped.get("message"), facts)
    return Diagnosis(name, "ok", facts.get("result", ""), facts)
