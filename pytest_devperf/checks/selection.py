"""The checks' names, and selections of them such as `default,syncs,no-leak`."""

import re

from ..errors import InputError, unknown
from . import CHECKS

CHECK_NAMES = tuple(check.name for check in CHECKS)
FLOORS = {check.name: check.floor for check in CHECKS if check.floor}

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


def selected(
    *selections: Selection, on_accelerator: bool, on_target: bool = False
) -> tuple[str, ...]:
    """A later selection replaces an earlier one, unless it only turns checks off."""
    here = "accelerator" if on_accelerator else "cpu"
    if on_target:
        here = "target"
    default = {check.name for check in CHECKS if check.default in ("always", here)}
    counted = {check.name for check in CHECKS if check.is_counted}
    by_keyword = {check.name for check in CHECKS if check.default == "by keyword"}
    groups = {"default": default, "all": set(CHECK_NAMES)}
    on = default | by_keyword
    for words in selections:
        named = [word for word in words if not word.startswith("no-")]
        if named:
            on = by_keyword.union(*(groups.get(word, {word}) for word in named))
            if on_target and on - counted - by_keyword:
                on.add("work")  # it stands in for the checks that need a clock
        on -= {word.removeprefix("no-") for word in words if word not in named}
    if on_target:
        on &= counted
    return tuple(name for name in CHECK_NAMES if name in on)


def is_named(check: str, *selections: Selection) -> bool:
    """Whether someone has asked for it, and it isn't only on by default."""
    return any(word in (check, "all") for words in selections for word in words)
