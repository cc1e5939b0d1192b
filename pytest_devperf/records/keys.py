"""How alike the keys of two cases are."""

import functools
import re
from collections.abc import Iterable

_PARTS = re.compile(
    r"(.*?)::((?:\w+::)*?(?:test[^:\[]*|[^:\[]*(?=\[|$)))(\[.*\])?(?:::(.*))?", re.DOTALL
)


@functools.lru_cache(1 << 16)
def _parts(key: str) -> tuple[str | None, ...]:
    """The file, the function, the parameters' id, and the case's name."""
    return found.groups() if (found := _PARTS.fullmatch(key)) else ("", key, None, None)


def distance(one: str, other: str, with_name: bool = True) -> int:
    """How many parts differ."""
    pairs = list(zip(_parts(one), _parts(other), strict=True))
    return sum(a != b for a, b in pairs[: 4 if with_name else 3])


def closest(key: str, others: Iterable[str]) -> list[str]:
    """All those that are equally close to it, and closer than the rest."""
    distances = {other: distance(key, other) for other in others}
    least = min(distances.values(), default=0)
    return sorted(other for other, apart in distances.items() if apart == least)
