"""One target's part of a run: a whole pytest run, which tells another what happens in it."""

import json
import os
import sys
from typing import Any

import pytest

from ..compat import pytest_internals
from ..records.codec import encode
from .runtime.conclusion import CONCLUSION, RELAY_PLUGIN
from .runtime.options import switch_off_reports


def main() -> None:
    descriptor, path, *arguments = sys.argv[1:]
    sys.path[:] = json.loads(path)
    os.set_inheritable(int(descriptor), False)
    sys.exit(pytest.main(arguments, plugins=[Relay(int(descriptor))]))


class Relay:
    """Each event is a line of JSON."""

    __name__ = RELAY_PLUGIN  # as pytest registers it

    def __init__(self, descriptor: int) -> None:
        self._pipe = os.fdopen(descriptor, "w", encoding="utf-8")

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        self._config = config
        switch_off_reports(config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        pytest_internals.silence_terminal(self._config)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._send_report(report)

    @pytest.hookimpl(trylast=True)  # once the results have been taken off it
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._send_report(report)

    def pytest_unconfigure(self) -> None:
        if CONCLUSION in self._config.stash:
            self._send({"conclusion": encode(self._config.stash[CONCLUSION])})
        self._pipe.close()

    def _send_report(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        hook = self._config.hook
        data = hook.pytest_report_to_serializable(config=self._config, report=report)
        self._send({"report": data, "collected": self._session.testscollected})

    def _send(self, event: dict[str, Any]) -> None:
        print(json.dumps(event, default=str), file=self._pipe, flush=True)
