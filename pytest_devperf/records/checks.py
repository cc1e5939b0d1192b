"""The checks' names, and selections of them such as `default,syncs,no-leak`."""

import re

from ..errors import InputError, unknown

_ON_EVERY_DEVICE = ("time", "mean", "memory", "leak", "compile")
_ON_THE_CPU = ("threads",)
_ON_ACCELERATORS = ("syncs", "launch")
# A test asks for these in other ways, so only `no-NAME` turns them off.
_WHEN_THEY_APPLY = ("floor", "overlap", "speedup")
CHECK_NAMES = (*_ON_EVERY_DEVICE, *_ON_THE_CPU, *_ON_ACCELERATORS, "first_call", *_WHEN_THEY_APPLY)
FLOORS = {"floor": "min_utilization", "speedup": "min_speedup"}  # with their keywords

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
    name = typed.lower().replace("-", "_")
    prefix, name = "no-" * name.startswith("no_"), name.removeprefix("no_")
    known = CHECK_NAMES if prefix else (*CHECK_NAMES, "default", "all")
    if name not in known:
        raise unknown("check", name, known)
    return prefix + name


def selected(*selections: Selection, on_accelerator: bool) -> tuple[str, ...]:
    """A later selection replaces an earlier one, unless it only turns checks off."""
    default = (*_ON_EVERY_DEVICE, *(_ON_ACCELERATORS if on_accelerator else _ON_THE_CPU))
    groups = {"default": default, "all": CHECK_NAMES}
    on = {*default, *_WHEN_THEY_APPLY}
    for words in selections:
        named = [word for word in words if not word.startswith("no-")]
        if named:
            on = {name for word in named for name in groups.get(word, [word])}
            on |= set(_WHEN_THEY_APPLY)
        on -= {word.removeprefix("no-") for word in words if word not in named}
    return tuple(name for name in CHECK_NAMES if name in on)
