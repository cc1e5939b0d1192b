"""ByteMLPerf's result files: `<dir>/<Backend>/<operator>/result-<dtype>[-group<n>].json`."""

import collections
import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from ..records.files import schemas
from ..records.files.writing import safe_name, write_atomically
from ..records.result import Result
from ..records.run import Run
from .record import tool_version

_json = json.JSONEncoder(ensure_ascii=False).encode


def write(runs: Sequence[Run], folder: Path) -> None:
    run = runs[-1]
    version = tool_version()
    files: dict[tuple[str, str, str], list[Result]] = collections.defaultdict(list)
    for result in run.results:
        if not result.was_reached:  # nothing says which operator it is
            continue
        work = result.work
        group = f"-group{work.group}" if work.bus_factor is not None and work.group > 1 else ""
        name = f"result-{work.dtype}{group}.json"
        files[result.origin.backend, work.operator, name].append(result)
    for parts, results in files.items():
        rows = [result.row for result in results]
        head = {
            "Operator": results[0].operator.upper(),
            "Backend": results[0].origin.backend,
            "Host Info": run.environment.get("host", ""),
            "Device Info": ", ".join(dict.fromkeys(r.origin.device_name for r in results)),
            "Version": version,
            "Execution Date": f"{datetime.fromisoformat(run.started):%Y-%m-%d %H:%M:%S}",
        }
        # Validating every row would take longer than all else in a large report.
        one_of_each_layout = list({tuple(row): row for row in rows}.values())
        schemas.validate("bytemlperf", head | {"Performance": one_of_each_layout})
        write_atomically(folder.joinpath(*map(safe_name, parts)), _lines(head, rows))


def _lines(head: dict[str, Any], rows: list[dict[str, Any]]) -> Iterator[str]:
    """One line for each row."""
    yield "{\n"
    yield from (f"    {_json(key)}: {_json(value)},\n" for key, value in head.items())
    yield '    "Performance": [\n'
    yield ",\n".join(f"        {_json(row)}" for row in rows)
    yield "\n    ]\n}\n"
