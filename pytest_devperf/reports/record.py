"""The run record: everything about a run, as JSON."""

import dataclasses
import importlib.metadata
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, blaming
from ..records.codec import decode, encode
from ..records.files import schemas
from ..records.files.reading import check_version, read_json
from ..records.migrations import findings_from_conclusions, migrated_case
from ..records.result import Result
from ..records.run import Run
from ..units import GIB, significant
from .flat_metrics import roofline_metrics

Record = dict[str, Any]

VERSION = 2
MAX_FILE_BYTES = 2 * GIB
_RESULT_FIELDS = [field.name for field in dataclasses.fields(Result)]
_CONCLUSIONS = "verdict", "reason", "change_pct", "detectable_pct", "tolerance_pct"
_REMEDY = "Name a file that pytest --devperf-json=FILE wrote"


def to_record(run: Run) -> Record:
    return {**_head(run), "cases": list(map(_case, run.results))}


def _head(run: Run) -> Record:
    fields = encode(dataclasses.replace(run, results=()))
    del fields["results"]
    return {"schema_version": VERSION, "tool_version": tool_version(), **fields}


def tool_version() -> str:
    return importlib.metadata.version("pytest-devperf")


def _case(result: Result) -> dict[str, Any]:
    tflops = significant(result.tflops, 4) if result.tflops else None
    derived: dict[str, Any] = {"operator": result.operator, "row": result.row, "tflops": tflops}
    peak = result.peak_memory_bytes
    if peak is not None:
        derived["peak_memory_bytes"] = peak
    if result.accepted:
        derived["accepted"] = True
    if result.counts:
        derived["counts"] = result.counts
    if result.predicted:
        derived["predicted"] = result.predicted
    if result.origin.target:
        derived["target"] = result.origin.target
    if result.origin.target and result.measurement:
        description = result.measurement.description
        traced = description.trace.peak_bytes if description.trace else 0
        derived["total_memory_bytes"] = description.total_memory_bytes + (peak or traced) - traced
        derived["memory"] = description.memory
    if result.kernels or result.origin.target:
        derived["kernels"] = result.kernels
    derived |= {name: getattr(result, name) for name in _CONCLUSIONS}
    derived |= roofline_metrics(result)
    bus = result.bus_utilization_pct
    if bus is not None:
        derived["bus_utilization_pct"] = round(bus, 2)
    return {"id": result.id, **encode(derived), **encode(result)}


def from_record(record: Record) -> Run:
    """The run in a record. Keys that a hook added are ignored."""
    cases = decode(tuple[dict[str, Any], ...], record.get("cases"), "cases")
    results = tuple(_result(case, f"cases[{index}]") for index, case in enumerate(cases))
    names = (field.name for field in dataclasses.fields(Run))
    run = decode(Run, {k: record[k] for k in names if k in record} | {"results": []}, "the record")
    return dataclasses.replace(run, results=results)


def _result(stored: Record, place: str) -> Result:
    case = migrated_case(stored, place)
    fields = {name: case[name] for name in _RESULT_FIELDS if name in case}
    result = decode(Result, fields, place)
    if all(getattr(result, name) == case.get(name) for name in _CONCLUSIONS):
        return result
    return decode(Result, fields | findings_from_conclusions(case, place), place)


def is_record(document: Any) -> bool:
    return isinstance(document, dict) and {"cases", "environment"} <= document.keys()


def read(path: Path) -> Run:
    return run_in(path, read_json(path, MAX_FILE_BYTES))


def run_in(path: Path, document: Any) -> Run:
    if not is_record(document):
        raise InputError(f"{path} is not a run record. {_REMEDY}")
    check_version(path, document, VERSION, _REMEDY)
    with blaming(path, _REMEDY):
        run = from_record(document)
        for result in run.results:  # the one part that no dataclass describes
            if result.measurement and result.measurement.details:
                schemas.validate("details", result.measurement.details)
        return run


def render(runs: Sequence[Run]) -> Iterator[str]:
    head = _head(runs[-1])
    results = runs[-1].results
    # Validating every case would take longer than all else in a large record.
    one_of_each_kind = {(result.verdict, result.work.medium): result for result in results}
    schemas.validate("run-record", head | {"cases": list(map(_case, one_of_each_kind.values()))})
    return _lines(head, map(_case, results))


def render_document(record: Record) -> Iterator[str]:
    return _lines({key: value for key, value in record.items() if key != "cases"}, record["cases"])


def render_amended(record: Record) -> list[str]:
    """Validate and render a record that a hook may have changed."""
    try:
        schemas.validate("run-record", record)
        return list(render_document(record))
    except (TypeError, ValueError) as error:
        raise InputError(f"the record is invalid ({error})") from None


def _lines(head: Record, cases: Iterable[Record]) -> Iterator[str]:
    """One line for each case, so that `grep` finds it whole."""
    text = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
    yield "{\n"
    yield from (f" {text(key)}: {text(value)},\n" for key, value in head.items())
    yield ' "cases": ['
    for index, case in enumerate(cases):
        yield f"{',' if index else ''}\n  {text(case)}"
    yield "\n ]\n}\n"
