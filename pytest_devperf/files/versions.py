"""The version that each of our files states."""

from pathlib import Path
from typing import Any

from ..errors import InputError


def check_version(path: Path, document: Any, supported: int, remedy: str) -> None:
    fields = document.items() if isinstance(document, dict) else ()
    version = next(
        (value for key, value in fields if key.strip().lower() == "schema_version"), None
    )
    if isinstance(version, bool) or not isinstance(version, int | float) or version < 1:
        raise InputError(f"{path}: it has no valid 'schema_version'. {remedy}")
    if version > supported:
        raise InputError(
            f"{path}: it has format version {version}, newer than this pytest-devperf reads "
            f"({supported}). Upgrade pytest-devperf"
        )
