"""The version that each of our files states."""

from pathlib import Path
from typing import Any

from ..core.errors import InputError


def check_version(path: Path, document: Any, supported: int, remedy: str) -> None:
    version = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(version, bool) or not isinstance(version, int | float) or version < 1:
        raise InputError(f"{path}: it has no valid 'schema_version'. {remedy}")
    if version > supported:
        raise InputError(
            f"{path}: it has format version {version}, newer than this pytest-devperf reads "
            f"({supported}). Upgrade pytest-devperf"
        )
