"""The command-line options. Each has an ini key: `--devperf-max-time` is `devperf_max_time`."""

import contextlib
from typing import Any, NamedTuple

import pytest

from ..reports import FORMATS


class Option(NamedTuple):
    name: str
    metavar: str | None  # None for a flag
    help: str
    repeatable: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def key(self) -> str:
        return "devperf" if self.name == "measure" else f"devperf_{self.name}"


OPTIONS = [
    Option("measure", None, "Measure and gate. Tests that measure nothing are deselected."),
    Option("update", None, "Record baselines for the cases that ran, accepting drops."),
    Option("update_only", "LIST", "Record only these of: new, improved, regressed."),
    Option("prune", None, "Drop the baselines whose test is gone."),
    Option("baselines", "DIR", "Where baselines are kept. Default: baselines/ under the rootdir."),
    Option("tolerance", "PCT", "The allowed drop in utilization. Default: 10; 5 in paired runs."),
    Option("memory_tolerance", "PCT", "The allowed growth of peak memory. Default: 10."),
    Option("checks", "LIST", "Which checks judge, as in default,syncs or no-leak or all."),
    Option("allow", "LIST", "Let these verdicts pass, of: new, inconclusive, skipped."),
    Option("strict", None, "Also fail on baselines whose test is gone, and on judging no case."),
    Option("workload", "PATH", "Run a ByteMLPerf workload file or folder.", repeatable=True),
    Option("script", "PATH", "Gate a triton.testing script, or a folder of them.", repeatable=True),
    Option("suite", "NAME", "Run a packaged suite: smoke, standard, sweep or llm."),
    Option("device", "LIST", "cpu, cuda:0,cuda:1 or all. Default: the first accelerator, or cpu."),
    Option("threads", "N", "The CPU threads that each test starts with, or all. Default: 1."),
    Option("peak", "X", "The limits: the memory's GB/s, or a vendor sheet. Default: measured."),
    Option("link_peak", "X", "The limit of the link between ranks, in GB/s. Default: measured."),
    Option("max_memory", "SIZE", "Skip cases whose inputs and outputs are larger, as in 256MiB."),
    Option("max_time", "SECONDS", "The most that a process samples one case. Default: 10."),
    Option("processes", "N", "How many processes an update measures in. Default: 4 to 10."),
    Option("spawn", None, "Start each further process afresh, and not as a fork."),
    Option("timeout", "SECONDS", "How long another process may take to answer. Default: 120."),
    Option("against", "REF", "Compare with a git revision, measured in turns with this tree."),
    Option("against_python", "PATH", "Compare with another Python environment."),
    Option("against_build", "COMMAND", "A shell command that builds the revision's extensions."),
    Option("against_tests", "SIDE", "Run head's or base's tests at the base. Default: as needed."),
    Option("against_ignore", "GLOB", "Native sources that nothing measured uses.", repeatable=True),
    Option("profile", "DIR", "Save a torch.profiler trace of each regressed case."),
    *(Option(f.option, f.metavar, f"Write {f.what}.") for f in FORMATS.values() if f.option),
]
# In a TOML table, pytest before 9.2 takes a number for these only in quotes.
_TEXT_OR_NUMBER = str | int | float if pytest.version_tuple >= (9, 2) else "string"
_ALSO_UNMEASURED = ("device", "timeout")  # these make sense without --devperf


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("devperf", "performance gate for PyTorch kernels")
    for option in OPTIONS:
        described = f"The default of {option.flag}"
        if option.metavar is None:
            group.addoption(option.flag, action="store_true", help=option.help)
            parser.addini(option.key, described, type="bool", default=False)
        else:
            action = "append" if option.repeatable else "store"
            group.addoption(option.flag, action=action, metavar=option.metavar, help=option.help)
            kind: Any = "linelist" if option.repeatable else _TEXT_OR_NUMBER
            parser.addini(option.key, described, kind, default=None)


def against_a_revision(early_config: pytest.Config) -> bool:
    """It is known before the conftests are loaded. A bad ini value is reported later."""
    given = vars(early_config.known_args_namespace)
    asked = any(given.get(option.key) for option in OPTIONS if option.name not in _ALSO_UNMEASURED)
    with contextlib.suppress(TypeError, ValueError):
        in_ini = early_config.getini("devperf_against") and (
            asked or early_config.getini("devperf")
        )
        return bool(given.get("devperf_against") or in_ini)
    return False


def measuring(config: pytest.Config) -> bool:
    """An option on the command line implies --devperf. An ini key doesn't, as it is always set."""
    given = (config.getoption(o.key) for o in OPTIONS if o.name not in _ALSO_UNMEASURED)
    if any(value not in (None, False) for value in given):
        return True
    try:
        return bool(config.getini("devperf"))
    except (TypeError, ValueError) as error:
        message = f"devperf in {config.inipath}: {error}; use true or false"
        raise pytest.UsageError(message) from None
