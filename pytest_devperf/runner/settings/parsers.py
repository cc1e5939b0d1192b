"""From an option's text to its value. Each imports what it needs, so that pytest starts quickly."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from ... import units
from ...errors import InputError, unknown
from ...records.peaks import PeakBandwidth, PeakRate, Peaks
from ...reports import Format


def recordable(text: str) -> tuple[str, ...]:
    known = "new", "improved", "regressed"
    return tuple(_choice("verdict", word, known) for word in text.split(","))


def allowed(text: str) -> tuple[str, ...]:
    from ...records.finding import UNJUDGED

    words = text.replace(",", " ").split() or [text]
    return tuple(_choice("verdict", word, UNJUDGED) for word in words)


def acceptance(text: str) -> str:
    from ...records.acceptance import NO_TRAILERS, parse_acceptance

    return NO_TRAILERS if text.strip().lower() == NO_TRAILERS else str(parse_acceptance(text))


def checks(text: str) -> tuple[str, ...]:
    from ...records.selection import parse_selection

    return parse_selection(text)


def suite(text: str) -> str:
    from ...ops.workloads.suites import SUITES

    return _choice("suite", text, SUITES)


def side(text: str) -> str:
    return _choice("side", text, ("head", "base"))


def targets(text: str) -> str:
    """A conftest may add targets, so the names are checked later."""
    names = text.lower().replace(",", " ").split()
    if not names:
        raise InputError("it names no target; give names such as cpu or h100,l4")
    return ",".join(dict.fromkeys(names))


def arguments(text: str) -> tuple[str, ...]:
    return tuple(shlex.split(text))


def devices(text: str) -> str:
    from ...devices import select_devices

    return ",".join(select_devices(text))


def threads(text: str) -> int:
    from ...devices import host

    return host.core_budget() if text.strip().lower() == "all" else units.parse_count(text)


def link_peak(text: str) -> PeakBandwidth:
    return PeakBandwidth(units.parse_bandwidth(text), "--devperf-link-peak")


def peaks(text: str, anchor: Path) -> Peaks:
    from ...records.files.vendor_sheet import read_peak_gbps, read_peak_tflops

    path = _path(text, anchor)
    if path.is_file():
        source = f"vendor sheet {path.name}"
        rates = read_peak_tflops(path).items()
        bandwidth = PeakBandwidth(read_peak_gbps(path), source)
        return Peaks(bandwidth, tuple(PeakRate(tflops, dtype, source) for dtype, tflops in rates))
    if re.match(r"\s*[-+]?\.?\d", text) and not text.lower().endswith(".json"):
        return Peaks(PeakBandwidth(units.parse_bandwidth(text), "--devperf-peak"))
    raise InputError(f"{text!r} is neither GB/s, such as 2039, nor an existing vendor sheet")


def baselines(text: str, anchor: Path) -> str:
    path = _path(text, anchor)
    if path.is_file():
        raise InputError(f"{path} is a file; name the folder that holds the baseline files")
    return str(path)


def workload(text: str, anchor: Path) -> str:
    from ...ops.workloads import workload_files

    path = _path(text, anchor)
    if not path.exists():
        raise InputError(f"{path} does not exist; name a workload file, or a folder of them")
    if not workload_files(path):
        raise InputError(f"{path} holds no .json file; name a folder of workload files")
    return str(path)


def scripts(text: str, anchor: Path) -> tuple[str, ...]:
    from ...ops.workloads.script_files import script_files

    path = _path(text, anchor)
    if not path.exists():
        raise InputError(f"{path} does not exist; name a script, or a folder of them")
    files = script_files(path)
    if not files:
        raise InputError(f"{path} holds no .py file that uses perf_report or do_bench")
    return tuple(map(str, files))


def python(text: str, anchor: Path) -> str:
    path = _path(text, anchor)  # not resolved: a virtual environment's python is a link out of it
    for place in (path / "bin" / "python", path / "Scripts" / "python.exe", path, text):
        found = shutil.which(str(place))
        if found:
            return str(_path(found, anchor))
    raise InputError(f"{path} is no Python; name an interpreter, or a virtual environment's folder")


def writable_folder(text: str, anchor: Path) -> str:
    from ...records.files.writing import check_writable

    path = _path(text, anchor)
    check_writable(path, folder=True)
    return str(path)


def output_of(kind: Format) -> Callable[[str, Path], str]:
    def parse(text: str, anchor: Path) -> str:
        path = _path(text, anchor)
        kind.check(path)
        return str(path)

    return parse


def _path(text: str, anchor: Path) -> Path:
    return Path(os.path.abspath(anchor / os.path.expanduser(text)))  # noqa: PTH100, PTH111


def _choice(kind: str, text: str, known: Collection[str]) -> str:
    name = text.strip().lower()
    if name not in known:
        raise unknown(kind, text, known)
    return name
