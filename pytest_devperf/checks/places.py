"""Naming the places in the code at which a count has grown."""

import zlib
from typing import NamedTuple

from ..records.observation import Figures, Observation
from ..stats import parameters as params
from ..units import listed

STORED_SPOTS = 12  # a baseline keeps the largest


class Spot(NamedTuple):
    """What one operator on one line does. As text it is a key among a check's figures."""

    code: str  # a digest of the line's text, since its number changes with each edit above it
    operator: str
    module: str
    detail: str  # which may change while it stays the same spot, such as a shape

    @staticmethod
    def at(text: str, operator: str, module: str, detail: str) -> "Spot":
        return Spot(f"{zlib.crc32(text.encode()) >> 16:04x}", operator, module, detail)

    @property
    def key(self) -> str:
        return "@" + "|".join(self)

    def place(self, line: str) -> str:
        text = f" at {line}" if line else ""
        return f"{text}, in {self.module}" if self.module.strip("*.") else text


class Growth(NamedTuple):
    spot: Spot
    line: str
    amount: float
    before: Spot | None  # None if the baseline doesn't list it
    amount_before: float


def module_in_words(path: str) -> str:
    """A list of layers at the top has no name but the `*` for its indices."""
    return path if path.strip("*.") else "its layers"


def grown_most(before: Figures, now: Observation, growth: float) -> Growth | None:
    """None unless one spot has a good share of the growth. Its line is in the remarks."""
    found = _growths(before, now)
    most = max(found, key=lambda each: each.amount - each.amount_before, default=None)
    least = params.LEAST_BLAME * min(growth, sum(each.amount for each in found))
    return most if most and most.amount - most.amount_before > least else None


def grown_lines(before: Figures, now: Observation) -> set[str]:
    """Those of the project, without the library's lines that they have led to."""
    grown = (each for each in _growths(before, now) if each.amount > each.amount_before)
    return {each.line.partition(" (in ")[0] for each in grown}


def _growths(before: Figures, now: Observation) -> list[Growth]:
    old = _spots(before)
    new = _spots(now.figures)
    # A spot that the baseline doesn't list may have had as much as the least that it does.
    unlisted = min(old.values()) if len(old) >= STORED_SPOTS else 0
    pairs = _paired(old, new)
    found = []
    for spot, amount in new.items():
        partner = pairs.get(spot)
        line = now.remarks.get(spot.key, "")
        found.append(Growth(spot, line, amount, partner, old[partner] if partner else unlisted))
    return found


def _spots(figures: Figures) -> dict[Spot, float]:
    parts = {key: key[1:].split("|") for key in figures if key.startswith("@")}
    return {Spot(*own): figures[key] for key, own in parts.items() if len(own) == len(Spot._fields)}


def _paired(old: dict[Spot, float], new: dict[Spot, float]) -> dict[Spot, Spot]:
    """First the same spots, then the same lines, and then a line that was edited or moved."""
    pairs: dict[Spot, Spot] = {}
    for part in (slice(4), slice(3), slice(1, 4), slice(2), slice(1, 3)):
        for spot in (each for each in new if each not in pairs):
            alike = (each for each in old if each[part] == spot[part])
            partner = next((each for each in alike if each not in pairs.values()), None)
            if partner:
                pairs[spot] = partner
    return pairs


def new_places(before: Figures, now: Observation, prefix: str = "") -> str:
    """Such as `aten::item at norm.py:12 ×2`."""
    grown = {
        remark: now.figures[key] - before.get(key, 0)
        for key, remark in now.remarks.items()
        if key.startswith(prefix) and now.figures.get(key, 0) > before.get(key, 0)
    }
    names = [f"{remark} ×{count:g}" if count > 1 else remark for remark, count in grown.items()]
    return listed(names)
