"""JSON files as people save them."""

import bisect
import collections
import itertools
import json
import math
import re
from pathlib import Path
from typing import Any

from ...errors import InputError, blaming
from ...units import MIB, format_size

MAX_NESTING = 32  # far more than any of our files has, and within Python's stack
_TOO_DEEP = f"it is nested more than {MAX_NESTING} deep, the limit"

_CONFLICT_MARKER = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_MOST_DIGITS = 300  # of a whole number; a longer one is too large for a float


def read_json(path: Path, max_bytes: int) -> Any:
    """Parse a file in any Unicode encoding. An error names the file, the place and the cause."""
    with blaming(path):
        return parse_json(read_text(path, max_bytes))


def parse_json(text: str) -> Any:
    try:
        document = _loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(damage(text) or f"{place}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except InputError as error:
        raise InputError(f"line {_refused_line(text)}: {error}") from None
    _check_nesting(document)
    return document


def _loads(text: str) -> Any:
    return json.loads(
        text,
        object_pairs_hook=_unique_keys,
        parse_float=_finite,
        parse_constant=_finite,
        parse_int=_countable,
    )


def _refused_line(text: str) -> int:
    """The parser doesn't tell its hooks where they are, so find the shortest start that fails."""
    lines = text.split("\n")

    def is_refused(count: int) -> bool:
        try:
            _loads("\n".join(lines[:count]))
        except ValueError as error:
            return isinstance(error, InputError)
        return False

    return bisect.bisect_left(range(len(lines)), True, key=is_refused)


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
            size = path.stat().st_size
            data = bytearray()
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
    marker = _CONFLICT_MARKER.search(text)
    if marker:
        line = text.count("\n", 0, marker.start()) + 1
        return f"line {line} is a git conflict marker; resolve the conflict"
    return ""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {key!r} appears twice in the object that ends here; keep one")
    return result


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise _not_finite(text)
    return number


def _countable(text: str) -> int:
    if len(text) > _MOST_DIGITS:
        raise _not_finite(text)
    return int(text)


def _not_finite(text: str) -> InputError:
    return InputError(f"it contains {text:.20}; put a finite number in its place")


def _check_nesting(document: Any) -> None:
    level: list[Any] = [[document]]
    for _ in range(MAX_NESTING + 1):
        values = itertools.chain.from_iterable(v.values() if type(v) is dict else v for v in level)
        level = [value for value in values if type(value) in (dict, list)]
    if level:
        raise InputError(_TOO_DEEP)
