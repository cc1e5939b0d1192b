"""The run record: everything about a run, as JSON."""

import dataclasses
import importlib.metadata
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.codec import decode, encode
from ..core.errors import InputError
from ..core.result import Result, Run
from ..core.units import significant
from ..files import schemas
from ..files.writing import write_atomically

Record = dict[str, Any]

VERSION = 1
_RESULT_FIELDS = [field.name for field in dataclasses.fields(Result)]


def to_record(run: Run) -> Record:
    fields = encode(dataclasses.replace(run, results=()))
    del fields["results"]
    return {
        "schema_version": VERSION,
        "tool_version": importlib.metadata.version("pytest-devperf"),
        **fields,
        "cases": [_case(result) for result in run.results],
    }


def _case(result: Result) -> dict[str, Any]:
    tflops = significant(result.tflops, 4) if result.tflops else None
    derived: dict[str, Any] = {"operator": result.operator, "row": result.row, "tflops": tflops}
    if result.measurement and (trace := result.measurement.description.trace):
        derived["peak_memory_bytes"] = trace.peak_bytes
    if (bus := result.bus_utilization_pct) is not None:
        derived["bus_utilization_pct"] = round(bus, 2)
    return {"id": result.id, **derived, **encode(result)}


def from_record(record: Record) -> Run:
    """Keys that a hook added are passed over."""
    results = tuple(
        decode(Result, {k: case[k] for k in _RESULT_FIELDS if k in case}, f"cases[{index}]")
        for index, case in enumerate(record["cases"])
    )
    names = (field.name for field in dataclasses.fields(Run))
    run = decode(Run, {k: record[k] for k in names if k in record} | {"results": []}, "the record")
    return dataclasses.replace(run, results=results)


def write(record: Record, path: Path) -> None:
    advice = "see what pytest_devperf_record hooks did to it"
    try:
        schemas.validate("run-record", record)
        lines = list(_lines(record))
    except (TypeError, ValueError) as error:
        raise InputError(f"the record is invalid ({error}); {advice}") from None
    write_atomically(path, lines)


def _lines(record: Record) -> Iterator[str]:
    """One line for each case, so that `grep` finds it whole."""
    yield "{\n"
    for key, value in record.items():
        if key != "cases":
            yield f" {_json(key)}: {_json(value)},\n"
    yield ' "cases": ['
    for index, case in enumerate(record["cases"]):
        yield f"{',' if index else ''}\n  {_json(case)}"
    yield "\n ]\n}\n"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
