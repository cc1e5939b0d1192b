"""The end of a run: the update and the pruning. Under xdist, the controller's job."""

import collections
from collections.abc import Generator, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import pytest

from ...devices import host, software
from ...errors import InputError
from ...records.finding import JUDGED
from ...records.result import Result
from ...records.run import Run
from ...reports.lines import fitted
from ...runner.base.checkout import place_in_repository, state_of
from ...runner.base.installs import package_difference
from ...runner.base.recordings import clean_commit
from ...runner.recording import Recorder
from ...units import counted
from ...verdicts.baselines.store import WORKLOAD_PREFIX, BaselineStore
from ..runtime.conclusion import CONCLUSION, Conclusion
from ..runtime.runtime import Runtime
from .commands import repeated_arguments, selecting_arguments
from .delivery import Delivery
from .sides import Sides
from .stale import StaleEntries, stored_classes


class Reporting:
    """Gathers the results, and runs the update and the pruning."""

    def __init__(
        self, runtime: Runtime, stale: StaleEntries, store: BaselineStore, delivery: Delivery
    ) -> None:
        self._runtime = runtime
        self._config = runtime.config
        self._settings = runtime.settings
        self._stale = stale
        self._store = store
        self._delivery = delivery
        self._sides = Sides.of(runtime)
        self._started = datetime.now().astimezone().isoformat(timespec="seconds")
        self._code = state_of(self._config.rootpath)  # now, before an update changes the tree
        self._recorded_commit = ""
        if self._settings.update:
            self._recorded_commit = clean_commit(self._config.rootpath, store.folder)
        folder = place_in_repository(self._config.invocation_params.dir)
        if folder:  # lines in reasons start from it
            self._code["folder"] = folder
        self._results: dict[str, Result] = {}  # by id: a test that is run again counts once
        self._labels: dict[str, dict[str, Any]] = {}
        self._places: dict[str, int] = {}  # of the tests, in the order in which they began
        self._tests: dict[str, str] = {}  # the node id of each result's test
        self._passed_nodes: set[str] = set()
        self._passed_tests: dict[str, set[str]] = collections.defaultdict(set)  # by class
        self._problems: list[str] = []  # what fails the run, though no test failed
        self._complete = False

    def pytest_report_header(self) -> list[str]:
        devices = self._runtime.devices
        lines: list[str] = []
        for name in devices.names:
            device = devices.open(name)
            where = f"{device.device} ({device.name})"
            if self._settings.target:
                where = f"counting for the target {self._settings.target}"
            stored = self._store.path(devices.class_of(name))
            here = self._config.invocation_params.dir
            shown = stored.relative_to(here) if stored.is_relative_to(here) else stored
            lines += fitted(f"devperf: {where}, {'paired' if self._settings.paired else shown}")
        return lines

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._places.setdefault(nodeid, len(self._places))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.passed:
            self._passed_nodes.add(report.nodeid)
        parcel = self._delivery.receive(report)
        if not parcel:
            return
        for result in parcel.results:
            self._results[result.id] = result
            self._labels[result.id] = parcel.labels
            self._tests[result.id] = report.nodeid
            if not result.origin.test.startswith(WORKLOAD_PREFIX):
                self._sides.files[parcel.labels["path"]] = None
            if report.nodeid in self._passed_nodes:
                self._passed_tests[result.origin.device_class].add(result.origin.test)
            self._config.hook.pytest_devperf_result(config=self._config, result=result)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            outcome = yield
        except BaseException as error:
            # -x ends the run early, but what was measured by then is sound. Ctrl-C records nothing.
            if isinstance(error, session.Failed) or session.shouldfail or _stopped_by_xdist(error):
                self._finish_measuring(session)
            raise
        else:
            self._finish_measuring(session)
            return outcome
        finally:
            if self._complete:
                self._runtime.pool.dismiss()
            else:
                self._runtime.pool.interrupt()

    def _finish_measuring(self, session: pytest.Session) -> None:
        settings = self._settings
        runtime = self._runtime
        if settings.update:
            runtime.hand_over(session)
            runtime.pool.dismiss()
            head = self._sides.head_processes
            wanted = list(filter(self._wanted, self._results.values()))
            started = datetime.fromisoformat(self._started).timestamp()
            results = Recorder(settings, head, runtime.progress).record(
                self._store, wanted, started, self._recorded_commit
            )
            self._results |= {result.id: result for result in results}
            left_out = [result for result in results if result.not_recorded]
            if left_out:
                cases = counted(len(left_out), "case")
                first = left_out[0]
                self._problems.append(f"{cases} not recorded. {first.id}: {first.not_recorded}")
        self._complete = True

    def _wanted(self, result: Result) -> bool:
        """Whether this run should record the case."""
        return result.recordable and self._settings.records(result.verdict)

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # it is registered last, and so comes first
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        if not self._config.option.collectonly and (self._complete or self._results):
            run = self._conclude()
            conclusion = Conclusion(run, tuple(self._problems), self._tests, self._labels)
            self._config.stash[CONCLUSION] = conclusion
        return (yield)

    def _conclude(self) -> Run:
        settings = self._settings
        ids = sorted(self._results, key=lambda id: self._places.get(self._tests[id], 0))
        results = tuple(self._results[id] for id in ids)
        complete = self._complete
        gone = self._gone() if complete else {}
        if settings.update and not complete:
            self._problems.append("the run was interrupted, so no baseline was recorded")
            why = "the run was interrupted"
            results = tuple(replace(r, not_recorded=why) if self._wanted(r) else r for r in results)
        left_out = any(result.not_recorded for result in results)
        run = Run(
            self._started,
            self._environment(),
            results,
            gone=tuple(sorted({key for keys in gone.values() for key in keys})),
            updated=settings.update and complete and not (settings.update_only or left_out),
            selection=selecting_arguments(self._config),
            interrupted=not self._complete,
            arguments=repeated_arguments(self._config),
            record_file=Path(settings.outputs.get("json", "")).name,
        )
        if settings.prune and run.gone:
            try:
                for name, keys in gone.items():
                    self._store.update(name, {}, dropped=keys)
                run = replace(run, pruned=True)
            except InputError as error:
                self._problems.append(f"no baseline was pruned: {error}")
        if settings.against_python and complete:
            difference = package_difference(settings.against_python) or "none"
            self._runtime.notes.append(f"Packages that differ from the base's: {difference}")
        if complete:
            self._problems += self._omissions(run)
        return replace(run, notes=(*self._runtime.notes, *self._sides.accepting.notes(results)))

    def _omissions(self, run: Run) -> Iterator[str]:
        """What fails the run, though each test may have passed."""
        settings = self._settings
        if settings.strict and run.gone and not (run.pruned or settings.paired):
            yield "--devperf-strict: some baselines have no test any more"
        if any(result.verdict in JUDGED or self._wanted(result) for result in run.results):
            return
        if settings.strict:
            yield "--devperf-strict: this run judged no case"
        elif run.results and all(result.excuse == "never ran" for result in run.results):
            yield "every test was skipped, and none judged. To allow it: --devperf-allow=skipped"

    def _gone(self) -> dict[str, list[str]]:
        if self._settings.paired:
            return {"": self._stale.gone(self._sides.base_tests, (), ())}
        runtime = self._runtime
        gone = {}
        seen: dict[str, set[str]] = collections.defaultdict(set)
        for result in self._results.values():
            seen[result.origin.device_class].add(result.origin.key)
        measured = {r.origin.device_class for r in self._results.values() if r.measurement}
        for name in stored_classes(runtime, self._store):
            keys = self._store.entries(name)
            if name in measured or name in map(runtime.devices.class_of, runtime.devices.names):
                gone[name] = self._stale.gone(keys, seen[name], self._passed_tests[name])
            else:  # a suite may define its tests on ranks only on machines with the devices
                gone[name] = self._stale.deleted(keys)
        return gone

    def _environment(self) -> dict[str, Any]:
        settings = self._settings
        device = self._runtime.devices.open(self._runtime.devices.names[0])
        tree = self._sides.tree
        against = {"revision": settings.against, "commit": tree.commit if tree else None}
        base = {"against": against | {"python": settings.against_python}} if settings.paired else {}
        name = self._runtime.devices.names[0]
        hardware = {"device_class": self._runtime.devices.class_of(name), "device": device.name}
        if settings.target:
            hardware["device"] = f"the target {settings.target}"
        hardware["host"] = host.cpu_model()
        return {**hardware, "threads": settings.threads, **software(device), **self._code, **base}


def _stopped_by_xdist(error: BaseException) -> bool:
    """Under xdist, -x arrives as an interruption of its own kind."""
    return type(error).__module__.startswith("xdist") and isinstance(error, KeyboardInterrupt)
