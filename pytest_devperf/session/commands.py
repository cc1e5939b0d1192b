"""The arguments of this run that a suggested command must repeat."""

import pytest

from ..settings import OPTIONS

_MEASURING = "target", "device", "threads", "peak", "link_peak", "max_memory", "max_time"
_JUDGING = "script_args", "baselines", "tolerance", "memory_tolerance", "checks", "allow"


def repeated_arguments(config: pytest.Config) -> tuple[str, ...]:
    options = (option for option in OPTIONS if option.name in _MEASURING + _JUDGING)
    return tuple(f"{o.flag}={value}" for o in options if (value := config.getoption(o.key)))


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
