"""Writing and showing what a run has come to."""

import os
from collections.abc import Generator
from dataclasses import replace

import pytest

from ..harness import benchmark_table
from ..harness.conclusion import CONCLUSION
from ..reports import github, terminal
from ..reports.lines import fitted
from ..settings import Settings
from . import junit
from .commands import repeated_arguments
from .outputs import write_outputs


class Publishing:
    """Writes every report, and fails the run for what no test has failed for."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._settings = settings
        self._problems: list[str] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # before pytest-benchmark saves its own
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        conclusion = self._config.stash.get(CONCLUSION, None)
        if conclusion:
            run = conclusion.run
            timed = ((result, conclusion.labels[result.id]) for result in run.results)
            benchmark_table.publish(self._config, timed)
            failed_outputs = write_outputs(self._config, run, self._settings.outputs)
            self._problems = [*conclusion.problems, *failed_outputs]
            junit.add_to_suite(self._config, run.results, self._problems)
            nothing_ran = session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
            if self._problems and (session.exitstatus == pytest.ExitCode.OK or nothing_ran):
                session.exitstatus = pytest.ExitCode.TESTS_FAILED
            elif nothing_ran and run.pruned:
                session.exitstatus = pytest.ExitCode.OK
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        conclusion = self._config.stash.get(CONCLUSION, None)
        if conclusion is None:
            return
        terminalreporter.write_sep("=", "devperf")
        everything = self._config.get_verbosity() > 0
        arguments = repeated_arguments(self._config, with_values=True)
        run = replace(conclusion.run, arguments=arguments)
        for text, colour in terminal.summary(run, everything, bool(os.environ.get("CI"))):
            terminalreporter.write_line(text, **({colour: True} if colour else {}))
        for problem in self._problems:
            terminalreporter.write_line("\n".join(fitted(f"FAILED {problem}")), red=True)
        if os.environ.get("GITHUB_ACTIONS") == "true":
            terminalreporter.write("".join(github.render([run])))
