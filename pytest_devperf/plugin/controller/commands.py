"""The arguments of this run that a suggested command must repeat."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import pytest

from ...names import file_of, is_installed
from ...runner.settings import OPTIONS

HIDDEN = "..."  # in place of a value that may be a secret

_MEASURING = "target", "device", "threads", "peak", "link_peak", "max_memory", "max_time"
_JUDGING = "script_args", "baselines", "tolerance", "memory_tolerance", "checks", "allow"
_CONFIGURING = "-c", "--config-file", "--rootdir", "--import-mode"
_TAKING_NO_VALUE = "store_true", "store_false", "store_const", "append_const", "count"


def repeated_arguments(config: pytest.Config, with_values: bool = False) -> tuple[str, ...]:
    """A value of the project's own options is only for the terminal, and for no file."""
    options = (option for option in OPTIONS if option.name in _MEASURING + _JUDGING)
    given = {option.flag: config.getoption(option.key) for option in options}
    arguments = [f"{flag}={value}" for flag, value in given.items() if value]
    for flag, value in _typed(config, dict.fromkeys(_CONFIGURING, True)):
        arguments += [flag, str(value)]
    overrides = config.getoption("override_ini") or ()
    arguments += [f"-o{each}" for each in overrides if each.startswith("devperf_")]
    for flag, value in _typed(config, _own_options(config)):
        if value is None:
            arguments.append(flag)
        else:
            joint = "=" if flag.startswith("--") else ""
            arguments.append(f"{flag}{joint}{value if with_values else HIDDEN}")
    return tuple(arguments)


@functools.lru_cache(maxsize=1)
def _own_options(config: pytest.Config) -> dict[str, bool]:
    """Whether each option of the project's conftests and plugins takes a value."""
    parser = mock.MagicMock()  # pytest doesn't keep who has added an option, so they say it again
    given = {"parser": parser, "pluginmanager": config.pluginmanager}
    for hook in config.hook.pytest_addoption.get_hookimpls():
        file = file_of(hook.plugin)
        is_own = file and Path(file).is_relative_to(config.rootpath) and not is_installed(file)
        if is_own and not hook.function.__module__.startswith("pytest_devperf"):
            hook.function(*(given[name] for name in hook.argnames))
    added = (call for call in parser.mock_calls if call[0].endswith("addoption"))
    return {f: c.kwargs.get("action") not in _TAKING_NO_VALUE for c in added for f in c.args}


def _typed(config: pytest.Config, flags: dict[str, bool]) -> Iterator[tuple[str, str | None]]:
    arguments = [*map(str, config.invocation_params.args), ""]
    for argument, following in itertools.pairwise(arguments):
        flag, equals, value = argument.partition("=")
        if flag in flags and equals:
            yield flag, value
        elif flag in flags:
            is_a_value = flags[flag] and following and not following.startswith("--")
            yield flag, following if is_a_value else None


def selecting_arguments(config: pytest.Config) -> tuple[str, ...]:
    option = config.option
    arguments = [f"--devperf-workload={path}" for path in option.devperf_workload or ()]
    arguments += [f"--devperf-script={path}" for path in option.devperf_script or ()]
    if option.devperf_suite:
        arguments.append(f"--devperf-suite={option.devperf_suite}")
    if option.pyargs:
        arguments.append("--pyargs")
    for flag, expression in (("-k", option.keyword), ("-m", option.markexpr)):
        arguments += [flag, expression] if expression else []
    return (*arguments, *map(str, option.file_or_dir))
