"""The checks' names, and selections of them such as `default,syncs,no-leak`."""

import re

from ..errors import InputError, unknown

CHECK_NAMES = (
    "time", "floor", "speedup", "mean", "leak", "compile", "work", "comm", "kernel", "memory",
    "threads", "syncs", "launch", "first_call", "overlap",
)  # fmt: skip

Selection = tuple[str, ...]


def parse_selection(value: object) -> Selection:
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"expected names such as 'default,syncs', got {value!r}")
    words = re.findall(r"[^\s,]+", ",".join(map(str, items)))
    if not words:
        raise InputError("it names no check; give names such as default,syncs or no-leak")
    return tuple(map(_word, words))


def _word(typed: str) -> str:
    word = typed.lower().replace("-", "_")
    name = word.removeprefix("no_")
    turns_off = name != word
    known = CHECK_NAMES if turns_off else (*CHECK_NAMES, "default", "all")
    if name not in known:
        raise unknown("check", name, known)
    return f"no-{name}" if turns_off else name


def is_named(check: str, *selections: Selection) -> bool:
    """Whether someone has asked for it, and it isn't only on by default."""
    return any(word in (check, "all") for words in selections for word in words)
