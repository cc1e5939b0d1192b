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
        return f"{text}, in {self.module}" if self.module else text


class Growth(NamedTuple):
    spot: Spot
    line: str
    amount: float
    before: Spot | None  # None if the baseline doesn't list it
    amount_before: float


def grown_most(before: Figures, now: Observation, growth: float) -> Growth | None:
    """None unless one spot has a good share of the growth. Its line is in the remarks."""
    old = _spots(before)
    new = _spots(now.figures)
    # A spot that the baseline doesn't list may have had as much as the least that it does.
    unlisted = min(old.values()) if len(old) >= STORED_SPOTS else 0
    pairs = _paired(old, new)
    gains = {spot: new[spot] - (old[pairs[spot]] if spot in pairs else unlisted) for spot in new}
    spot = max(gains, key=gains.__getitem__, default=None)
    if spot is None or gains[spot] <= params.LEAST_BLAME * min(growth, sum(new.values())):
        return None
    line = now.remarks.get(spot.key, "")
    return Growth(spot, line, new[spot], pairs.get(spot), new[spot] - gains[spot])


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
