"""JSON files as people save them."""

import json
import re
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.units import format_size

_CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)


def read_json(path: Path, max_bytes: int) -> Any:
    """Parse a file in any Unicode encoding. An error names the file, the place and the cause."""
    try:
        return parse_json(read_text(path, max_bytes))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(damage(text) or f"{place}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError("it is nested too deeply to be one of our files") from None
    except ValueError as error:  # ours, or an integer of thousands of digits
        raise InputError(str(error)) from None


def read_text(path: Path, max_bytes: int) -> str:
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise InputError(
                f"it is {format_size(size)}, over the limit of {format_size(max_bytes)}; split it"
            )
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"can't read it: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not valid text; save it as UTF-8") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise InputError(f"the key {key!r} appears twice in one object; keep one")
        result[key] = value
    return result


def _refuse_constant(name: str) -> None:
    raise InputError(f"it contains {name}; put a finite number in its place")


def damage(text: str) -> str:
    """What is wrong with a file that git, or its user, didn't finish with."""
    if not text.strip():
        return "it is empty"
    if text.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the real file with `git lfs pull`"
    if marker := _CONFLICT_MARKER.search(text):
        line = text.count("\n", 0, marker.start()) + 1
        return f"line {line} is a git conflict marker; resolve the conflict"
    return ""
