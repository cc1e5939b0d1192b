"""Declaring the options to pytest, and what is known from them before they are read."""

import contextlib
import os
from typing import Any

import pytest

from ...runner.settings import OPTIONS

# In a TOML table, pytest before 9.2 takes a number for these only in quotes.
_TEXT_OR_NUMBER = str | int | float if pytest.version_tuple >= (9, 2) else "string"
_ALSO_UNMEASURED = ("device", "timeout")  # these make sense without --devperf
# These options of pytest and its plugins write files or need a terminal, so only one run has them.
_REPORTING: dict[str, Any] = {
    **dict.fromkeys(["xmlpath", "htmlpath", "report_log", "pastebin", "debug"]),
    **dict.fromkeys(["benchmark_json", "benchmark_save", "benchmark_autosave"]),
    **dict.fromkeys(["usepdb", "trace", "lf", "failedfirst", "stepwise", "store_durations"], False),
    **dict.fromkeys(["json_report", "looponfail"], False),
    "log_file": os.devnull,  # None would leave the ini file's in force
    "benchmark_compare": [],
    "benchmark_compare_fail": None,
}
WITHOUT_XDIST: dict[str, Any] = {"numprocesses": 0, "dist": "no", "distload": False, "tx": []}


def override(config: pytest.Config, values: dict[str, Any]) -> None:
    """Set those of these options that the run has."""
    options = vars(config.option)
    options |= {name: value for name, value in values.items() if name in options}


def switch_off_reports(config: pytest.Config) -> None:
    override(config, _REPORTING)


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


def early_value(early_config: pytest.Config, key: str) -> str:
    """An option's text before the conftests are loaded. A bad ini value is reported later."""
    given = vars(early_config.known_args_namespace)
    asked = any(given.get(option.key) for option in OPTIONS if option.name not in _ALSO_UNMEASURED)
    with contextlib.suppress(TypeError, ValueError):
        is_measuring = asked or early_config.getini("devperf")
        return str(given.get(key) or (is_measuring and early_config.getini(key)) or "")
    return ""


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
