"""Reading ByteMLPerf's result files, ours or its own, as a run of one sample a case."""

import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from ..errors import InputError, blaming
from ..records.codec import decode
from ..records.files.reading import read_json
from ..records.finding import Finding
from ..records.measurement import CaseInfo, Measurement, Signature
from ..records.origin import Origin
from ..records.packing import PackedReadings
from ..records.peaks import PeakBandwidth
from ..records.readings import Block
from ..records.result import Result
from ..records.row import Work
from ..records.run import Run
from ..units import MIB

_MAX_FILE_BYTES = 256 * MIB


def is_result_file(document: Any) -> bool:
    return isinstance(document, dict) and "Performance" in document


def read_folder(folder: Path) -> Run:
    paths = sorted(folder.rglob("result*.json"))
    if not paths:
        raise InputError(f"{folder} holds no result*.json; name a folder of ByteMLPerf results")
    return run_in({path: read_json(path, _MAX_FILE_BYTES) for path in paths})


def run_in(documents: Mapping[Path, Any]) -> Run:
    results: list[Result] = []
    for path, document in documents.items():
        with blaming(path, "It is not a ByteMLPerf result file"):
            results += _results(decode(dict[str, Any], document, "the file"))
    devices = dict.fromkeys(result.origin.device_name for result in results)
    written = datetime.fromtimestamp(min(path.stat().st_mtime for path in documents)).astimezone()
    started = written.isoformat(timespec="seconds")
    return Run(started, {"device": ", ".join(devices)}, tuple(results))


def _results(document: dict[str, Any]) -> Iterator[Result]:
    operator = decode(str, document.get("Operator"), "Operator").lower()
    backend, device = (str(document.get(key, "")) for key in ("Backend", "Device Info"))
    origin = Origin("", None, "", "", backend, device)  # a row has no test, and so no name
    rows = decode(tuple[dict[str, Any], ...], document.get("Performance"), "Performance")
    for index, row in enumerate(rows):
        yield _result(origin, operator, row, f"Performance[{index}]")


def _result(origin: Origin, operator: str, row: dict[str, Any], place: str) -> Result:
    work = _work(operator, row, place)
    microseconds = _number(row, "Avg latency(us)", place)
    if not microseconds:
        reason = str(row.get("Error", "it has no latency"))
        return Result("", origin, work, (Finding("time", "skipped", reason),))
    seconds = microseconds / 1e6
    utilization = _number(row, "Bandwidth Utilization(%)", place)
    gbps = work.gbps(seconds) / utilization * 100 if utilization else 0
    description = CaseInfo(work, Signature("", "", "", "cold"), {}, (), seconds, seconds, 1)
    measurement = Measurement(description, PackedReadings([(Block((seconds,), {}, seconds),)]))
    limit = PeakBandwidth(gbps, "the file") if 0 < gbps < math.inf else None
    unjudged = Finding("time", "new", "")
    return Result("", origin, work, (unjudged,), measurement=measurement, limit=limit)


def _work(operator: str, row: dict[str, Any], place: str) -> Work:
    dtype = decode(str, row.get("Dtype"), f"{place}.Dtype")
    shapes = decode(tuple[Any, ...], row.get("Tensor Shapes"), f"{place}.Tensor Shapes")
    group = decode(int, row.get("Group", 1), f"{place}.Group")
    size = round(_number(row, "Memory Size(MB)", place) * MIB)
    return Work(operator, dtype, shapes, size, group=group)


def _number(row: dict[str, Any], key: str, place: str) -> float:
    """The row's number under this key, or zero if there is none."""
    value = decode(float, row.get(key) or 0, f"{place}.{key}")
    if not (value == 0 or 1e-6 <= value < 1e12):
        raise InputError(f"{place}.{key}: expected a number from 0 up, got {value}")
    return value
