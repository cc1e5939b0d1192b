"""Naming the call sites at which a metric has grown."""

import collections
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from ...records.metrics import STORED_SITES, Occurrence, SiteAmount
from ...stats import parameters as params
from ...units import listed

# What must agree for a baseline's call site to be the same as one of today's, surest first.
_MATCHES = (
    attrgetter("line_id", "operator", "module", "detail"),
    attrgetter("line_id", "operator", "module"),  # with another shape
    attrgetter("operator", "module", "detail"),  # its line was edited
    attrgetter("line_id", "operator"),  # its module was renamed
    attrgetter("operator", "module"),
)


class Growth(NamedTuple):
    now: SiteAmount
    before: SiteAmount | None  # None if the baseline doesn't list it
    amount_before: float

    @property
    def added(self) -> float:
        return self.now.amount - self.amount_before

    @property
    def location(self) -> str:
        return location(self.now.line, self.now.module)


def location(line: str, module: str) -> str:
    """Such as ` at model.py:41, in layers.2.mlp`, to follow what happens there."""
    text = f" at {line}" if line else ""
    return f"{text}, in {module}" if module.strip("*.") else text


def module_in_words(path: str) -> str:
    """A list of layers at the top has no name but the `*` for its indices."""
    return path if path.strip("*.") else "its layers"


def grown_most(
    before: Sequence[SiteAmount], now: Sequence[SiteAmount], growth: float
) -> Growth | None:
    """None unless one call site has a good share of the growth."""
    most = max(_growths(before, now), key=lambda each: each.added, default=None)
    least = params.LEAST_BLAME * min(growth, sum(site.amount for site in now))
    return most if most and most.added > least else None


def grown_lines(before: Sequence[SiteAmount], now: Sequence[SiteAmount]) -> set[str]:
    """Those of the project, without the library's lines that they have led to."""
    grown = (each for each in _growths(before, now) if each.added > 0)
    return {each.now.line.partition(" (in ")[0] for each in grown}


def _growths(before: Sequence[SiteAmount], now: Sequence[SiteAmount]) -> list[Growth]:
    # A call site that the baseline doesn't list may have had as much as the least that it does.
    unlisted = min(site.amount for site in before) if len(before) >= STORED_SITES else 0
    partners = _partners(before, now)
    growths = []
    for site in now:
        partner = partners.get(site)
        growths.append(Growth(site, partner, partner.amount if partner else unlisted))
    return growths


def _partners(
    before: Sequence[SiteAmount], now: Sequence[SiteAmount]
) -> dict[SiteAmount, SiteAmount]:
    partners: dict[SiteAmount, SiteAmount] = {}
    unmatched = list(before)
    for key in _MATCHES:
        for site in now:
            partner = next((each for each in unmatched if key(each) == key(site)), None)
            if partner and site not in partners:
                partners[site] = partner
                unmatched.remove(partner)
    return partners


def new_occurrences(before: Sequence[Occurrence], now: Sequence[Occurrence]) -> str:
    """Such as `aten::item at norm.py:12 ×2`."""
    added: collections.Counter[tuple[str, str]] = collections.Counter()
    for each in now:
        added[each.kind, each.source] += each.count
    for each in before:
        added[each.kind, each.source] -= each.count
    descriptions = {(each.kind, each.source): each.description for each in now}
    grown = ((descriptions[key], count) for key, count in added.items() if count > 0)
    return listed([f"{text} ×{count}" if count > 1 else text for text, count in grown])
