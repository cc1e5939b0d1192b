"""ByteMLPerf's result files: `<dir>/<Backend>/<operator>/result-<dtype>[-group<n>].json`."""

import collections
import json
from datetime import datetime
from pathlib import Path
from typing import Any

from ..files import schemas
from ..files.writing import safe_name, write_atomically
from .record import Record


def write(record: Record, folder: Path) -> None:
    files: dict[Path, list[dict[str, Any]]] = collections.defaultdict(list)
    for case in record["cases"]:
        row = case["row"]
        group = f"-group{row['Group']}" if row.get("Group", 1) > 1 else ""
        parts = case["origin"]["backend"], case["operator"], f"result-{row['Dtype']}{group}.json"
        files[folder.joinpath(*map(safe_name, parts))].append(case)
    for path, cases in files.items():
        document = {
            "Operator": cases[0]["operator"].upper(),
            "Backend": cases[0]["origin"]["backend"],
            "Host Info": record["environment"]["host"],
            "Device Info": ", ".join(
                dict.fromkeys(case["origin"]["device_name"] for case in cases)
            ),
            "Version": record["tool_version"],
            "Execution Date": f"{datetime.fromisoformat(record['started']):%Y-%m-%d %H:%M:%S}",
            "Performance": [case["row"] for case in cases],
        }
        schemas.validate("bytemlperf", document)
        write_atomically(path, [json.dumps(document, indent=4, ensure_ascii=False), "\n"])
