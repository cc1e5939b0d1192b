"""From options and ini keys to checked settings."""

import itertools
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from .. import units
from ..devices import host, select_devices
from ..errors import InputError, unknown
from ..files.vendor_sheet import read_peak_gbps, read_peak_tflops
from ..files.writing import check_writable
from ..gate.policy import parse_allowed
from ..gate.settings import Settings
from ..records.checks import parse_selection
from ..records.measurement import PeakBandwidth, PeakRate
from ..reports import FORMATS
from ..workloads import workload_files
from ..workloads.suites import SUITES
from . import compat
from .failures import usage_errors
from .options import OPTIONS, Option, measuring
from .scripts.discovery import script_files

_RECORDABLE = ("new", "improved", "regressed")


def read_settings(config: pytest.Config) -> Settings:
    measure = measuring(config)
    if measure:
        _refuse_moved_rootdir(config)
    values: dict[str, Any] = {"baselines": str(config.rootpath / "baselines")}
    for option in OPTIONS:
        if measure or option.name in ("device", "timeout", "baselines", "threads", "spawn"):
            values |= _read(config, option)
    values["update"] = values.get("update") or "update_only" in values
    values["measure"] = measure
    values["peak"], values["peak_rates"] = values.get("peak", (None, ()))
    values["script"] = tuple(dict.fromkeys(itertools.chain(*values.get("script", ()))))
    values["outputs"] = {n: values.pop(f.option) for n, f in FORMATS.items() if f.option in values}
    settings = Settings(**values)
    _check_combination(settings)
    return settings


def _read(config: pytest.Config, option: Option) -> dict[str, Any]:
    # A typed path is relative to the working directory, and one in the ini file to the rootdir.
    value, source, anchor = config.getoption(option.key), option.flag, config.invocation_params.dir
    try:
        if value in (None, False):
            source, anchor = f"{option.key} in {config.inipath or '-o'}", config.rootpath
            if (value := config.getini(option.key)) in ("", [], None) or value is False:
                return {}
        if option.metavar is None:
            return {option.name: True}
        texts = value if option.repeatable else [value]
        if not all(str(text).strip() for text in texts):
            raise InputError(f"it is empty; give it as {option.flag}={option.metavar}")
        parsed = [_parsed(option.name, str(text), anchor) for text in texts]
        return {option.name: tuple(dict.fromkeys(parsed)) if option.repeatable else parsed[0]}
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"{source}: {error}") from None


def _check_combination(settings: Settings) -> None:
    if settings.paired and (settings.update or settings.prune):
        raise pytest.UsageError(
            "a paired run (--devperf-against) uses no stored baselines, so it can't update or "
            "prune them; run the two separately"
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
    rootdir, inifile = compat.intended_root(config)
    if (rootdir, inifile) != (config.rootpath, config.inipath):
        raise pytest.UsageError(
            f"pytest took an option's path for a test path, which moved the rootdir from {rootdir} "
            f"to {config.rootpath}. Write it with '=': {' '.join(spaced)}"
        )


def _path(text: str, anchor: Path) -> Path:
    return Path(os.path.abspath(anchor / os.path.expanduser(text)))  # noqa: PTH100, PTH111


def _baselines(text: str, anchor: Path) -> str:
    if (path := _path(text, anchor)).is_file():
        raise InputError(f"{path} is a file; name the folder that holds the baseline files")
    return str(path)


def _workload(text: str, anchor: Path) -> str:
    if not (path := _path(text, anchor)).exists():
        raise InputError(f"{path} does not exist; name a workload file, or a folder of them")
    if not workload_files(path):
        raise InputError(f"{path} holds no .json file; name a folder of workload files")
    return str(path)


def _choice(kind: str, text: str, known: Any) -> str:
    if (name := text.strip().lower()) not in known:
        raise unknown(kind, text, known)
    return name


def _script(text: str, anchor: Path) -> tuple[str, ...]:
    if not (path := _path(text, anchor)).exists():
        raise InputError(f"{path} does not exist; name a script, or a folder of them")
    if not (files := script_files(path)):
        raise InputError(f"{path} holds no .py file that uses perf_report or do_bench")
    return tuple(map(str, files))


def _peak(text: str, anchor: Path) -> tuple[PeakBandwidth, tuple[PeakRate, ...]]:
    if (path := _path(text, anchor)).is_file():
        source, rates = f"vendor sheet {path.name}", read_peak_tflops(path).items()
        bandwidth = PeakBandwidth(read_peak_gbps(path), source)
        return bandwidth, tuple(PeakRate(tflops, dtype, source) for dtype, tflops in rates)
    if re.match(r"\s*[-+]?\.?\d", text) and not text.lower().endswith(".json"):
        return PeakBandwidth(units.parse_bandwidth(text), "--devperf-peak"), ()
    raise InputError(f"{text!r} is neither GB/s, such as 2039, nor an existing vendor sheet")


def _threads(text: str) -> int:
    return host.core_budget() if text.strip().lower() == "all" else units.parse_count(text)


def _python(text: str, anchor: Path) -> str:
    path = _path(text, anchor)  # not resolved: a virtual environment's python is a link out of it
    places = [path / "bin" / "python", path / "Scripts" / "python.exe", path, text]
    if found := next(filter(None, (shutil.which(str(place)) for place in places)), None):
        return str(_path(str(found), anchor))
    raise InputError(f"{path} is no Python; name an interpreter, or a virtual environment's folder")


def _parsed(name: str, text: str, anchor: Path) -> Any:
    if name in _OUTPUT_IS_FOLDER:
        check_writable(path := _path(text, anchor), folder=_OUTPUT_IS_FOLDER[name])
        return str(path)
    return _PATH_PARSERS[name](text, anchor) if name in _PATH_PARSERS else _PARSERS[name](text)


_OUTPUT_IS_FOLDER = {"profile": True} | {f.option: f.folder for f in FORMATS.values() if f.option}
_PATH_PARSERS: dict[str, Callable[[str, Path], Any]]
_PATH_PARSERS = {"baselines": _baselines, "workload": _workload, "peak": _peak}
_PATH_PARSERS |= {"against_python": _python, "script": _script}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "update_only": lambda text: tuple(_choice("verdict", v, _RECORDABLE) for v in text.split(",")),
    "tolerance": units.parse_tolerance,
    "memory_tolerance": units.parse_percent,
    "checks": parse_selection,
    "allow": parse_allowed,
    "suite": lambda text: _choice("suite", text, SUITES),
    "device": lambda text: ",".join(select_devices(text)),
    "threads": _threads,
    "link_peak": lambda text: PeakBandwidth(units.parse_bandwidth(text), "--devperf-link-peak"),
    "max_memory": units.parse_size,
    "processes": units.parse_count,
    **dict.fromkeys(["max_time", "timeout"], units.parse_seconds),
    **dict.fromkeys(["against", "against_build", "against_ignore"], str.strip),
    "against_tests": lambda text: _choice("side", text, ("head", "base")),
}
