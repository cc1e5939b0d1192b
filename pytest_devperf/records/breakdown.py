"""Where the time of one call goes, and the little of that which a baseline keeps."""

import collections
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

PYTHON = "Python"  # in place of an operator, for time outside any
LEAST_SHARE = 0.0025  # a baseline keeps nothing smaller
_MOST_DIGESTS = 40  # keeps a baseline's line short


@dataclass(frozen=True, slots=True)
class Place:
    """One operator on one line in one module, with its share of the call's time."""

    module: str  # its path from the outermost one, which has none
    operator: str  # with its input shapes
    function: str
    line: str  # as `file.py:12`
    text: str  # of the line, which names it in a baseline, as its number changes with each edit
    share: float
    error: float = 0.0

    @property
    def what(self) -> str:
        return f"Python in {self.function}" if self.operator == PYTHON else self.operator

    @property
    def digests(self) -> tuple[str, str]:
        """Short names for its operator and for its line."""
        return _digest(self.what), _digest(f"{self.function} {self.text}")


Breakdown = tuple[Place, ...]


@dataclass(frozen=True, slots=True)
class Shares:
    """Thousandths of a call's time, as `name=12 other=3`: one short line each in a file."""

    modules: str
    operators: str
    lines: str

    def __post_init__(self) -> None:
        for text in (self.modules, self.operators, self.lines):
            unpacked(text)


def shares_of(breakdown: Breakdown) -> Shares:
    ranked = (
        collections.Counter(totals((p.digests[index], p.share) for p in breakdown))
        for index in (0, 1)
    )
    operators, lines = (_packed(dict(each.most_common(_MOST_DIGESTS))) for each in ranked)
    return Shares(_packed(module_shares(breakdown)), operators, lines)


def module_shares(breakdown: Breakdown) -> dict[str, float]:
    """Each module's own share. One that is too small to keep counts for its parent."""
    shares = totals((place.module, place.share) for place in breakdown)
    for depth in range(max(path.count(".") for path in shares), -1, -1):
        for path in [each for each in shares if each and each.count(".") == depth]:
            if shares[path] < LEAST_SHARE:
                shares[path.rpartition(".")[0]] += shares.pop(path)
    return shares


def totals(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    sums: dict[str, float] = collections.defaultdict(float)
    for name, value in pairs:
        sums[name] += value
    return sums


def unpacked(text: str) -> dict[str, float]:
    pairs = (each.rpartition("=") for each in text.split())
    return {name: float(value) / 1000 for name, _, value in pairs}


def _packed(shares: dict[str, float]) -> str:
    kept = sorted(item for item in shares.items() if item[1] >= LEAST_SHARE)
    return " ".join(f"{name}={1000 * share:.0f}" for name, share in kept)


def _digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='backslashreplace')) >> 8:06x}"
