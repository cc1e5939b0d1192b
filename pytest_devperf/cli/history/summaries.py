"""The little that a history needs of each record. Records are large, and there may be thousands."""

import collections
import json
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ...errors import InputError
from ...gc_pause import gc_paused
from ...records.files.reading import check_version, read_text
from ...records.readings import kept_by_trimming
from ...reports import record
from ...stats.probe_model import COPIES_PROBE
from ...units import MIB

_MOST_BLOCKS = 12  # of a case in one run; more add little beside the spread between runs
_WORTH_PROCESSES = 64 * MIB  # less is read before they would have started

_Rows = list[list[float]]  # for each block: its time and its probes', in picoseconds


class SeriesKey(NamedTuple):
    """Times are compared only where all of this is equal."""

    device_class: str
    key: str
    probes: tuple[str, ...]


class ProbeTable(NamedTuple):
    """The cases of one run that have the same probes."""

    keys: list[SeriesKey]
    counts: list[int]  # of each one's rows
    rows: npt.NDArray[np.float32]  # for each block: the logarithms of its time and its probes'


class Summary(NamedTuple):
    path: Path
    started: str
    order: tuple[datetime, int, datetime]
    environment: dict[str, Any]
    tables: list[ProbeTable]
    names: dict[str, tuple[str, list[str]]]  # by key: the case's id, and what selects its test
    signatures: dict[str, str]  # by key
    unjudged: dict[str, str]  # by key: why the case's time is missing, or can't be relied on

    @property
    def commit(self) -> str | None:
        commit = self.environment.get("commit")
        return str(commit) if commit else None


def summaries(paths: Sequence[Path]) -> Iterator[Summary | str]:
    """For a record that can't be used, the reason."""
    if sum(path.stat().st_size for path in paths if path.is_file()) < _WORTH_PROCESSES:
        yield from map(_summary_or_fault, paths)
        return
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        yield from pool.map(_summary_or_fault, paths)


def _summary_or_fault(path: Path) -> Summary | str:
    try:
        with gc_paused():
            return _summary(path, json.loads(read_text(path, record.MAX_FILE_BYTES)))
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        try:
            record.read(path)  # which is slow, and names the place and the cause
        except InputError as error:
            return str(error)
        return f"{path}: its commit's time or its samples are not valid"


def _summary(path: Path, document: Any) -> Summary:
    check_version(path, document, record.VERSION, "")
    environment = dict(document["environment"])
    rows_by_key = []
    names = {}
    signatures = {}
    unjudged = {}
    for case in document["cases"]:
        measurement = case["measurement"]
        origin = case["origin"]
        key = f"{origin['test']}::{origin['name']}" if origin["name"] else origin["test"]
        names[key] = str(case["id"]), origin["selector"]
        readings = _readings(measurement) if measurement else None
        if not readings or measurement["details"].get("drift"):
            unjudged[key] = sys.intern(str(case["reason"]).partition("\n")[0])
        if readings:
            signature = measurement["description"]["signature"]
            signatures[key] = sys.intern(" ".join(filter(None, signature.values())))
            rows_by_key.append(_series(origin["device_class"], key, readings))
    started = document["started"]
    order = _order(started, environment)
    tables = _tables(rows_by_key)
    return Summary(path, started, order, environment, tables, names, signatures, unjudged)


def _order(started: str, environment: dict[str, Any]) -> tuple[datetime, int, datetime]:
    committed = environment.get("commit_time") or started
    return _time(committed), int(environment.get("commit_depth") or 0), _time(started)


def _series(device_class: str, key: str, readings: Any) -> tuple[SeriesKey, _Rows]:
    # The probe of the copies comes and goes with the code, which must not split a series.
    used = [index for index, name in enumerate(readings["probes"]) if name != COPIES_PROBE]
    processes = readings["picoseconds"]
    most_blocks = max(_MOST_BLOCKS // len(processes), 1)
    rows = []
    for blocks in processes:
        for block in blocks[:most_blocks]:
            samples = block["samples"]
            kept = sorted(samples)[: kept_by_trimming(len(samples))]
            rows.append([sum(kept) / len(kept), *(block["probes"][index] for index in used)])
    probes = tuple(readings["probes"][index] for index in used)
    return SeriesKey(device_class, key, probes), rows


def _tables(rows_by_key: list[tuple[SeriesKey, _Rows]]) -> list[ProbeTable]:
    by_probes = collections.defaultdict(list)
    for key, rows in rows_by_key:
        by_probes[key.probes].append((key, rows))
    tables = []
    for members in by_probes.values():
        picoseconds = [row for _, rows in members for row in rows]
        with np.errstate(all="raise"):
            logarithms = np.log(np.array(picoseconds, np.float32) / 1e12)
        keys = [key for key, _ in members]
        tables.append(ProbeTable(keys, [len(rows) for _, rows in members], logarithms))
    return tables


def _readings(measurement: Any) -> Any:
    """For a case that isn't timed, its predicted time or its cost stands in for one sample."""
    if measurement["readings"]["picoseconds"]:
        return measurement["readings"]
    predicted = measurement["description"].get("predicted")
    counts = (
        {"cost_us": predicted["time_us"]} if predicted else measurement["description"].get("counts")
    )
    if not (counts and counts["cost_us"]):
        return None
    return {"probes": [], "picoseconds": [[{"samples": [counts["cost_us"] * 1e6], "probes": []}]]}


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).astimezone()
