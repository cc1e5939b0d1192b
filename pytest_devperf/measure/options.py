"""The settings of one case, from the marker and from `devperf.configure`."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .. import units
from ..errors import InputError, unknown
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
    code: str = ""  # no keyword: it identifies the callable and the test's parameters

    def updated(self, keywords: Mapping[str, Any]) -> "CaseOptions":
        values = {}
        for name, value in keywords.items():
            if name not in _PARSERS:
                raise unknown("keyword", name, _PARSERS)
            try:
                values[name] = (
                    getattr(CaseOptions, name) if value is None else _PARSERS[name](value)
                )
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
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


def _amount(value: object) -> int:
    return units.parse_count(value, least=0)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "name": _name,
    "tolerance": units.parse_tolerance,
    "min_utilization": units.parse_percent,
    "read_bytes": _amount,
    "write_bytes": _amount,
    "flops": _amount,
    "cache": _one_of("cold", "warm"),
    "max_time": units.parse_seconds,
    "rerun": _one_of(True, False),
    "group": units.parse_count,
    "collective": _collective,
    "graph": _one_of(True, False),
    "memory_tolerance": units.parse_percent,
}
