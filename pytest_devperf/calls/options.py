"""The settings of one case, from the marker and from `devperf.configure`."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch

from .. import units
from ..errors import InputError, blaming, unknown
from ..names import name_of
from ..records.dtypes import respelt
from ..records.measurement import CacheMode
from ..records.row import BUS_FACTORS
from ..records.selection import Selection, parse_selection

Mode = Literal["forward", "backward", "full"]  # each tells more of a kernel than the one before
MODES: tuple[Mode, ...] = get_args(Mode)


class Reference:
    """The test's reference. Only its name travels to another process."""

    def __init__(self, fn: Callable[..., Any] | None, name: str) -> None:
        self.fn = fn
        self.name = name

    def encoded(self) -> str:
        return self.name

    @staticmethod
    def decoded(name: str) -> "Reference":
        return Reference(None, name)


@dataclass(frozen=True)
class CaseOptions:
    """The checked keywords of one case."""

    name: str | None = None
    tolerance: float | None = None
    min_utilization: float | None = None
    read_bytes: int | None = None
    write_bytes: int | None = None
    flops: int | None = None
    cache: CacheMode = "cold"
    max_time: float | None = None
    rerun: bool = True
    group: int = 1
    collective: str | None = None
    graph: bool = False
    memory_tolerance: float | None = None
    restore: bool = True  # put objects back between calls, and not only tensors
    checks: tuple[Selection, ...] = ()  # each applies on top of those before it
    mode: tuple[Mode, ...] = ("forward",)
    reference: Reference | None = None
    min_speedup: float | None = None
    rtol: dict[str, float] | None = None  # by dtype; the empty name stands for all
    atol: dict[str, float] | None = None
    tokens: int | None = None
    samples: int | None = None
    step: int | None = None
    ranks: tuple[int, ...] = ()
    timed: Mode = "forward"  # no keyword: the one of the modes that this case measures
    is_pipeline: bool = False  # no keyword
    is_whole_test: bool = False  # no keyword
    code: str = ""  # no keyword: it identifies the callable and the test's parameters
    site: str = ""  # no keyword: in a script, which call of a timer it is

    def updated(self, keywords: Mapping[str, Any]) -> "CaseOptions":
        values = {}
        for name, value in keywords.items():
            if name not in _PARSERS:
                raise unknown("keyword", name, _PARSERS)
            with blaming(name):
                default = getattr(CaseOptions, name)
                values[name] = default if value is None else _PARSERS[name](value)
        if values.get("checks"):
            values["checks"] = (*self.checks, values["checks"])
        return dataclasses.replace(self, **values)

    def by_mode(self) -> list["CaseOptions"]:
        """One case for each mode, and named after it unless the forward pass is all."""
        if self.mode == ("forward",):
            return [self]
        names = ("::".join(filter(None, [self.name, mode])) for mode in self.mode)
        pairs = zip(names, self.mode, strict=True)
        return [dataclasses.replace(self, name=name, timed=mode) for name, mode in pairs]

    @property
    def timing(self) -> list[str]:
        """The words that tell this way of timing in a signature."""
        words: list[str] = [] if self.timed == "forward" else [self.timed]
        return [*words, "graph"] if self.graph else words


def parse_modes(value: object) -> tuple[Mode, ...]:
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    names = [str(item).strip().lower() for item in items]
    wrong = [name for name in names or [""] if name not in MODES]
    if wrong:
        raise unknown("mode", wrong[0], MODES)
    return tuple(dict.fromkeys(MODES[MODES.index(name)] for name in names))


def _reference(value: object) -> Reference:
    if not callable(value):
        raise InputError(f"expected a callable, got a {type(value).__name__}; pass fn, not fn(x)")
    return Reference(value, name_of(value))


def _by_dtype(value: object) -> dict[str, float]:
    given = value if isinstance(value, Mapping) else {"": value}
    for dtype in given:
        if dtype != "" and not isinstance(getattr(torch, respelt(dtype), None), torch.dtype):
            raise InputError(f"{dtype!r} is no dtype; write as in {{torch.bfloat16: 0.05}}")
    return {respelt(dtype): units.parse_number(number) for dtype, number in given.items()}


def _one_of(*choices: object) -> Callable[[Any], Any]:
    def parse(value: object) -> object:
        if value not in choices:
            raise InputError(f"expected {' or '.join(map(repr, choices))}, got {value!r}")
        return choices[choices.index(value)]

    return parse


def _name(value: object) -> str:
    """A line break is spelt out, as in pytest's ids. In a CI log it could start a command."""
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"expected some text, got {value!r}")
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in value)


def _ranks(value: object) -> tuple[int, ...]:
    items: Any = value if isinstance(value, list | tuple | range | set) else [value]
    if not items or not all(type(item) is int for item in items):
        raise InputError(f"expected numbers of ranks, such as [0, 7] or [0, -1], got {value!r}")
    return tuple(items)


def _collective(value: object) -> str:
    kind = str(value).lower().replace("_", "")
    if kind not in BUS_FACTORS:
        raise unknown("collective", value, BUS_FACTORS)
    return kind


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "name": _name,
    "tolerance": units.parse_tolerance,
    **dict.fromkeys(["min_utilization", "memory_tolerance"], units.parse_percent),
    **dict.fromkeys(["read_bytes", "write_bytes", "flops"], lambda n: units.parse_count(n, 0)),
    **dict.fromkeys(["rerun", "graph", "restore"], _one_of(True, False)),
    "cache": _one_of("cold", "warm"),
    "max_time": units.parse_seconds,
    "group": units.parse_count,
    "collective": _collective,
    "checks": parse_selection,
    "mode": parse_modes,
    "reference": _reference,
    "min_speedup": units.parse_factor,
    **dict.fromkeys(["rtol", "atol"], _by_dtype),
    **dict.fromkeys(["tokens", "samples", "step"], units.parse_count),
    "ranks": _ranks,
}
