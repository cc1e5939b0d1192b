"""From options and ini keys to checked settings."""

import itertools
import os
from pathlib import Path
from typing import Any

import pytest

from ...compat import pytest_internals
from ...errors import InputError
from ...records.files.writing import check_writable
from ...records.targets import CPU
from ...reports import FORMATS
from ...runner.settings import OPTIONS, Option, Settings
from .failures import usage_errors
from .options import measuring
from .targets import adopt, find_target

_ONLY_ON_A_TARGET = {
    "whole_tests": "the time of a whole test is mostly that of its set-up and its asserts",
    "script_group": "its other ranks are only assumed, and so take no time",
}
_READ_WITHOUT_MEASURING = "device", "timeout", "baselines", "threads", "spawn"


def read_settings(config: pytest.Config) -> Settings:
    measure = measuring(config)
    if measure:
        _refuse_moved_rootdir(config)
    values: dict[str, Any] = {"baselines": str(config.rootpath / "baselines")}
    for option in OPTIONS:
        if option.name == "device" and values.get("target"):
            values["device"] = _device_of_a_target(config, values["target"])
        elif measure or option.name in _READ_WITHOUT_MEASURING:
            values |= _read(config, option)
    if values.get("target") and config.option.collectonly:  # this process is the first GPU
        values["target"] = min(values["target"].split(","), key=lambda name: name == CPU)
    values["update"] = values.get("update") or "update_only" in values
    values["measure"] = measure
    values["script"] = tuple(dict.fromkeys(itertools.chain(*values.get("script", ()))))
    values["outputs"] = {n: values.pop(f.option) for n, f in FORMATS.items() if f.option in values}
    settings = Settings(**values)
    _check_combination(settings)
    if config.getoption("devperf_accept") and measure and not settings.paired:
        raise pytest.UsageError(
            "--devperf-accept is for a paired run (--devperf-against). Against stored baselines, "
            "accept a change with --devperf-update"
        )
    return settings


def _device_of_a_target(config: pytest.Config, names: str) -> str:
    """The ini file's device is for timed runs, and this machine may not have it."""
    with usage_errors("--devperf-target"):
        for name in names.split(","):
            if name != CPU:
                adopt(find_target(config, name))
    device = "cpu" if names == CPU else "cuda:0"
    typed = config.getoption("devperf_device")
    if typed and not device.startswith(typed.strip().lower()):
        raise pytest.UsageError(f"a target needs no device; leave out --devperf-device={typed}")
    return device


def _read(config: pytest.Config, option: Option) -> dict[str, Any]:
    """A typed path starts at the working directory, and one in the ini file at the rootdir."""
    typed = config.getoption(option.key)
    is_typed = typed not in (None, False)
    try:
        if is_typed:
            return {option.name: _parsed(option, typed, config.invocation_params.dir)}
        stored = config.getini(option.key)
        if stored in ("", [], None) or stored is False:
            return {}
        return {option.name: _parsed(option, stored, config.rootpath)}
    except (TypeError, ValueError) as error:
        source = option.flag if is_typed else f"{option.key} in {config.inipath or '-o'}"
        raise pytest.UsageError(f"{source}: {error}") from None


def _parsed(option: Option, given: Any, anchor: Path) -> Any:
    if option.metavar is None:
        return True
    values = []
    for text in map(str, given if option.repeatable else [given]):
        if not text.strip():
            raise InputError(f"it is empty; give it as {option.flag}={option.metavar}")
        values.append(option.parse_path(text, anchor) if option.parse_path else option.parse(text))
    return tuple(dict.fromkeys(values)) if option.repeatable else values[0]


def _check_combination(settings: Settings) -> None:
    if settings.paired and (settings.update or settings.prune):
        raise pytest.UsageError(
            "a paired run (--devperf-against) uses no stored baselines, so it can't update or "
            "prune them; run the two separately"
        )
    for name, cause in _ONLY_ON_A_TARGET.items():
        if getattr(settings, name) and not settings.target:
            raise pytest.UsageError(
                f"--devperf-{name.replace('_', '-')} needs a target such as --devperf-target=h100, "
                f"since {cause}"
            )
    if len(set(settings.outputs.values())) < len(settings.outputs):
        flags = (f"--devperf-{FORMATS[name].option}" for name in settings.outputs)
        raise pytest.UsageError(f"two of {', '.join(flags)} name one path; give each its own")
    if settings.update or settings.prune:
        with usage_errors("--devperf-baselines"):
            check_writable(Path(settings.baselines), folder=True)


def _refuse_moved_rootdir(config: pytest.Config) -> None:
    """pytest picks the rootdir before it knows our options, and may take their paths for tests'."""
    arguments = list(map(str, config.invocation_params.args))
    flags = {option.flag for option in OPTIONS if option.metavar}
    pairs = itertools.pairwise(arguments)
    spaced = [f"{flag}={value}" for flag, value in pairs if flag in flags and os.path.exists(value)]  # noqa: PTH110
    if not spaced:
        return
    rootdir, inifile = pytest_internals.intended_root(config)
    if (rootdir, inifile) != (config.rootpath, config.inipath):
        raise pytest.UsageError(
            f"pytest took an option's path for a test path, which moved the rootdir from {rootdir} "
            f"to {config.rootpath}. Write it with '=': {' '.join(spaced)}"
        )
