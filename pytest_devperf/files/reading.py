"""JSON files as people save them."""

import functools
import itertools
import json
import math
import re
from pathlib import Path
from typing import Any

from ..errors import InputError, blaming
from ..units import MIB, format_size

MAX_NESTING = 32

_CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_TOKEN = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")\s*(:?)|[\[\]{}]|[-+.\w]+')
_NUMBER = re.compile(r"NaN|-?Infinity|-?\d+(\.\d+)?([eE][-+]?\d+)?")
_MOST_DIGITS = 300


class _Refused(ValueError):
    """Valid to Python's parser, but not to us. `_first_fault` then finds the place."""


def read_json(path: Path, max_bytes: int) -> Any:
    """Parse a file in any Unicode encoding. An error names the file, the place and the cause."""
    with blaming(path):
        return parse_json(read_text(path, max_bytes))


def parse_json(text: str) -> Any:
    numbers: Any = {"parse_float": _finite, "parse_constant": _finite, "parse_int": _countable}
    try:
        document = json.loads(text, object_pairs_hook=_unique_keys, **numbers)
        _check_nesting(document)
    except json.JSONDecodeError as error:
        place = _place(text, error.pos)
        raise InputError(damage(text) or f"{place}: not valid JSON ({error.msg})") from None
    except (_Refused, RecursionError):
        raise InputError(_first_fault(text)) from None
    return document


def check_version(path: Path, document: Any, supported: int, remedy: str) -> None:
    fields = document.items() if isinstance(document, dict) else ()
    version = next((v for key, v in fields if key.strip().lower() == "schema_version"), None)
    if isinstance(version, bool) or not isinstance(version, int | float) or version < 1:
        raise InputError(f"{path}: it has no valid 'schema_version'. {remedy}")
    if version > supported:
        raise InputError(
            f"{path}: it has format version {version}, newer than this pytest-devperf reads "
            f"({supported}). Upgrade pytest-devperf"
        )


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            size, data = path.stat().st_size, bytearray()
            # In pieces, since a pipe doesn't tell its size.
            while max(size, len(data)) <= max_bytes and (piece := file.read(MIB)):
                data += piece
        if max(size, len(data)) > max_bytes:
            raise InputError(f"it is larger than the limit of {format_size(max_bytes)}; split it")
        return data.decode(json.detect_encoding(bytes(data[:4])))
    except OSError as error:
        raise InputError(f"can't read it: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not valid text; save it as UTF-8") from None


def damage(text: str) -> str:
    """Why the text is no real file: it is empty, a Git LFS pointer, or has a conflict."""
    if not text.strip():
        return "it is empty"
    if text.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer; fetch the real file with `git lfs pull`"
    if marker := _CONFLICT_MARKER.search(text):
        line = text.count("\n", 0, marker.start()) + 1
        return f"line {line} is a git conflict marker; resolve the conflict"
    return ""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        raise _Refused
    return result


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise _Refused
    return number


def _countable(text: str) -> int:
    if len(text) > _MOST_DIGITS:  # it could not be converted to a float
        raise _Refused
    return int(text)


def _check_nesting(document: Any) -> None:
    level: list[Any] = [[document]]
    for _ in range(MAX_NESTING + 1):
        values = itertools.chain.from_iterable(v.values() if type(v) is dict else v for v in level)
        level = [value for value in values if type(value) in (dict, list)]
    if level:
        raise _Refused


def _first_fault(text: str) -> str:
    open_keys: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        word, at = token[0], functools.partial(_place, text, token.start())
        if word in ("{", "["):
            open_keys.append(set())
            if len(open_keys) > MAX_NESTING:
                return f"{at()}: it is nested more than {MAX_NESTING} deep, the limit"
        elif word in ("}", "]"):
            open_keys.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in open_keys[-1]:
                return f"{at()}: the key {key!r} appears twice in one object; keep one"
            open_keys[-1].add(key)
        elif number := _NUMBER.match(word):
            try:
                (_countable if number[0].lstrip("-").isdigit() else _finite)(number[0])
            except _Refused:
                return f"{at()}: it contains {word:.20}; put a finite number in its place"
    return "it is nested too deeply"


def _place(text: str, position: int) -> str:
    line, start = text.count("\n", 0, position) + 1, text.rfind("\n", 0, position)
    return f"line {line}, column {position - start}"
