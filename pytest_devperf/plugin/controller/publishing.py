"""Showing what a run has come to, and writing the files that it was asked for."""

import os
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import pytest

from ...errors import InputError
from ...records.files.writing import write_atomically
from ...records.run import Run
from ...reports import FORMATS, github, record, terminal
from ...reports.lines import fitted
from ...runner.settings import Settings
from ..runtime import benchmark_table
from ..runtime.conclusion import CONCLUSION
from . import junit
from .commands import repeated_arguments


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


def write_outputs(config: pytest.Config, run: Run, paths: Mapping[str, str]) -> Iterator[str]:
    """Yields what went wrong. One file's failure doesn't cost the others."""
    amended = None
    if config.hook.pytest_devperf_record.get_hookimpls():
        document = record.to_record(run)
        config.hook.pytest_devperf_record(config=config, record=document)
        try:
            amended = record.render_amended(document)
            run = record.from_record(document)
        except InputError as error:
            yield f"{error}; see what pytest_devperf_record hooks did to it. It is kept unamended"
    for name, path in paths.items():
        try:
            if name == "json" and amended:
                write_atomically(Path(path), amended)
            else:
                FORMATS[name].write([run], Path(path))
        except InputError as error:
            yield f"--devperf-{FORMATS[name].option}: {error}"
