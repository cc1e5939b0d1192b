"""A run on several targets. A process can be only one, so each gets a whole run of its own."""

import json
import os
import sys
from collections.abc import Generator
from dataclasses import replace
from subprocess import Popen
from typing import Any

import pytest

from ...records.codec import decode
from ...records.run import Run
from ...runner.workers.process import end_pytest
from ...signals import termination_as_interrupt
from ..runtime.conclusion import CONCLUSION, Conclusion
from ..runtime.environment import initial_environment, initial_path
from ..runtime.options import WITHOUT_XDIST, override
from ..runtime.runtime import Runtime
from .commands import repeated_arguments

_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path); "  # `-c` adds the working directory
    "from pytest_devperf.plugin.relay import main; main()"
)
_ENDINGS = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED


class SeveralTargets:
    """Collects nothing itself, and reports the other runs' tests as its own.

    They run one after another, since two processes must not hold one fixture.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._config = runtime.config
        self._names = runtime.settings.targets
        self._conclusions: dict[str, Conclusion] = {}
        self._problems: list[str] = []
        override(self._config, WITHOUT_XDIST)  # the other runs use it

    def pytest_report_header(self) -> str:
        return f"devperf: counting for the targets {', '.join(self._names)}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for name in self._names:
            self._runtime.progress(f"counting for {name}")
            with termination_as_interrupt():
                code = self._run(session, name)
            if code == pytest.ExitCode.USAGE_ERROR:
                raise pytest.UsageError(f"the run for {name} has stopped, as it says above")
            if code not in _ENDINGS or name not in self._conclusions:
                self._problems.append(f"the run for {name} ended early, with the exit code {code}")
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
        if not self._conclusions:
            raise session.Interrupted(self._problems[0])
        return True

    def _run(self, session: pytest.Session, name: str) -> int:
        invoked = self._config.invocation_params
        arguments = list(map(str, invoked.args))
        end = arguments.index("--") if "--" in arguments else len(arguments)
        arguments.insert(end, f"--devperf-target={name}")
        reading, writing = os.pipe()
        path = json.dumps(initial_path(self._config))
        with os.fdopen(reading, encoding="utf-8") as events:
            with os.fdopen(writing):
                child = Popen(
                    [sys.executable, "-c", _BOOT, str(writing), path, *arguments],
                    cwd=invoked.dir,
                    env=initial_environment(self._config),
                    pass_fds=[writing],
                    start_new_session=True,  # Ctrl-C is ours to handle
                )
            try:
                for line in events:
                    self._handle(session, name, json.loads(line))
                return child.wait()
            finally:
                events.close()
                end_pytest(child)

    def _handle(self, session: pytest.Session, name: str, event: dict[str, Any]) -> None:
        if "conclusion" in event:
            self._conclusions[name] = decode(Conclusion, event["conclusion"])
            return
        session.testscollected = max(session.testscollected, event["collected"] * len(self._names))
        hook = self._config.hook
        report = hook.pytest_report_from_serializable(config=self._config, data=event["report"])
        if isinstance(report, pytest.CollectReport):
            hook.pytest_collectreport(report=report)
            return
        report.nodeid = _with_target(report.nodeid, name)
        file, line, title = report.location
        report.location = file, line, _with_target(title, name)
        if report.when == "setup":
            hook.pytest_runtest_logstart(nodeid=report.nodeid, location=report.location)
        hook.pytest_runtest_logreport(report=report)
        if report.when == "teardown":
            hook.pytest_runtest_logfinish(nodeid=report.nodeid, location=report.location)

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # it is registered last, and so comes first
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        if self._conclusions:
            self._config.stash[CONCLUSION] = self._merged()
        return (yield)

    def _merged(self) -> Conclusion:
        results = []
        labels = {}
        for name, conclusion in self._conclusions.items():
            self._problems += (f"on {name}: {problem}" for problem in conclusion.problems)
            for result in conclusion.run.results:
                test = conclusion.tests[result.id]
                id = _with_target(test, name) + result.id.removeprefix(test)
                results.append(replace(result, id=id))
                labels[id] = conclusion.labels[result.id]
        runs = [conclusion.run for conclusion in self._conclusions.values()]
        is_whole = len(runs) == len(self._names)
        run = Run(
            runs[0].started,
            runs[0].environment | {"device": f"the targets {', '.join(self._names)}"},
            tuple(results),
            gone=tuple(sorted({key for each in runs for key in each.gone})),
            updated=is_whole and all(each.updated for each in runs),
            pruned=any(each.pruned for each in runs),
            interrupted=not is_whole or any(each.interrupted for each in runs),
            notes=tuple(dict.fromkeys(note for each in runs for note in each.notes)),
            arguments=repeated_arguments(self._config),
            selection=runs[0].selection,
        )
        return Conclusion(run, tuple(self._problems), labels=labels)


def _with_target(nodeid: str, name: str) -> str:
    """As a device is named in the id of a test that runs on several."""
    return f"{nodeid[:-1]}-{name}]" if nodeid.endswith("]") else f"{nodeid}[{name}]"
