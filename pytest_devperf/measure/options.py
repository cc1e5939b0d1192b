"""The settings of one case, from the marker and from `devperf.configure`."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .. import units
from ..errors import InputError, blaming, unknown
from ..records.checks import Selection, parse_selection
from ..records.measurement import CacheMode
from ..records.row import BUS_FACTORS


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
    code: str = ""  # no keyword: it identifies the callable and the test's parameters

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


def _one_of(*choices: object) -> Callable[[Any], Any]:
    def parse(value: object) -> object:
        if value not in choices:
            raise InputError(f"expected {' or '.join(map(repr, choices))}, got {value!r}")
        return choices[choices.index(value)]

    return parse


def _name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"expected some text, got {value!r}")
    return str(value)


def _collective(value: object) -> str:
    if (kind := str(value).lower().replace("_", "")) not in BUS_FACTORS:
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
}
