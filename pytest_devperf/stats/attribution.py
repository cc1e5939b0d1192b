"""Which modules, operators and lines account for a call's extra time.

Both sides are shares of their own call's time, so the machine's state cancels. All times here are
in units of the baseline's.
"""

import collections
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..records.breakdown import (
    LEAST_SHARE,
    Breakdown,
    Place,
    Shares,
    module_shares,
    totals,
    unpacked,
)
from ..units import MOST_BLAMED
from . import parameters as params

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


class Blame(NamedTuple):
    """A module, or with no path the whole call, and the places in it. Each has its share."""

    module: str  # `*` stands for every index
    share: float
    places: list[Place]  # whose `share` is of the extra time here


def agreed_blames(before: Shares, breakdowns: Sequence[Breakdown], ratio: float) -> list[Blame]:
    """What every process's breakdown shows, with the least share that any gives it."""
    agreed, *others = (blames(before, each, ratio) for each in breakdowns)
    for other in others:
        by_module = {blame.module: blame for blame in other}
        agreed = [_common(b, by_module[b.module]) for b in agreed if b.module in by_module]
    return [blame for blame in agreed if blame.module or blame.places]


def _common(one: Blame, other: Blame) -> Blame:
    shares = {(place.what, place.line): place.share for place in other.places}
    shared = (place for place in one.places if (place.what, place.line) in shares)
    places = [replace(p, share=min(p.share, shares[p.what, p.line])) for p in shared]
    return Blame(one.module, min(one.share, other.share), places)


def only_at(lines: Collection[str], found: list[Blame]) -> list[Blame]:
    """The blames that have a place on one of these lines, with only those places."""
    kept = []
    for blame in found:
        places = [place for place in blame.places if place.line.partition(" (in ")[0] in lines]
        if places:
            kept.append(blame._replace(places=places))
    return kept


def blames(before: Shares, now: Breakdown, ratio: float) -> list[Blame]:
    """The worst first. `ratio` is the time now over the baseline's."""
    if ratio <= 1:
        return []
    old = unpacked(before.modules)
    new = {path: share * ratio for path, share in module_shares(now).items()}
    variances = totals((place.module, (place.error * ratio) ** 2) for place in now)
    paths = old.keys() | new.keys()
    found = list[Blame]()
    if sum(old[path] for path in old.keys() - new.keys()) > 1 / 3:  # they have been renamed
        paths = set()
    while paths and len(found) < MOST_BLAMED:
        scores = {}
        for name, members in _groups(paths).items():
            was, has, variance = (sum(t.get(p, 0) for p in members) for t in (old, new, variances))
            if _stands_out(has - was, was, variance, ratio):
                # The squared gain over the size is highest for the least that holds the gain.
                scores[name] = round((has - was) ** 2 / has, 6), len(name), has - was
        name = max(scores, key=scores.__getitem__, default="")
        if not name:
            break
        inside = [place for place in now if name in _enclosing(place.module)]
        share = min(scores[name][2] / (ratio - 1), 1 - sum(blame.share for blame in found))
        if share < params.LEAST_BLAME:
            break
        found.append(Blame(name, share, _places(before, now, inside, ratio, share)))
        paths -= _groups(paths)[name]
    rest = [p for p in now if not any(blame.module in _enclosing(p.module) for blame in found)]
    left = 1 - sum(blame.share for blame in found)
    places = _places(before, now, rest, ratio, left) if left >= params.LEAST_BLAME else None
    if places:
        found.append(Blame("", min(sum(place.share for place in places), left), places))
    return sorted(found, key=lambda blame: -blame.share)


def _stands_out(gain: float, was: float, variance: float, ratio: float) -> bool:
    offset = params.SHARE_SD * was * max(1 - was, 0)
    noise = params.CLEAR_Z * math.sqrt(2 * variance + offset**2) + LEAST_SHARE
    return gain > max(noise, params.LEAST_BLAME * (ratio - 1))


def _enclosing(path: str) -> Iterator[str]:
    """The module and those around it, also with `*` for their indices. The call itself is ""."""
    parts = path.split(".") if path else []
    for depth in range(len(parts) + 1):
        own = ".".join(parts[:depth])
        yield own
        yield _INDEX.sub("*", own, 1)


def _groups(paths: set[str]) -> dict[str, set[str]]:
    groups = collections.defaultdict(set)
    for path in paths:
        for name in _enclosing(path):
            groups[name].add(path)
    # A pattern that adds nothing to a plain name is dropped.
    plain = {frozenset(members) for name, members in groups.items() if "*" not in name}
    return {n: own for n, own in groups.items() if "*" not in n or frozenset(own) not in plain}


def _places(
    before: Shares, now: Breakdown, inside: list[Place], ratio: float, most: float
) -> list[Place]:
    """A place has gained no more than its operator has in the whole call, nor than its line."""
    old = unpacked(before.operators), unpacked(before.lines)
    new = [totals((p.digests[index], p.share * ratio) for p in now) for index in (0, 1)]
    alike = collections.defaultdict(list)
    for place in inside:
        alike[place.what, place.line].append(place)
    found = []
    for place, *others in alike.values():
        has = ratio * sum(each.share for each in (place, *others))
        variance = sum((each.error * ratio) ** 2 for each in (place, *others))
        gains = (new[i][name] - old[i].get(name, 0) for i, name in enumerate(place.digests))
        gain = min(has, *gains)
        if _stands_out(gain, has - gain, variance, ratio):
            found.append(replace(place, share=gain / (ratio - 1)))
    # A profiled call may have gained more than the timed ones did, and shares must add up.
    scale = most / max(sum(place.share for place in found), most)
    found = [replace(place, share=place.share * scale) for place in found]
    return sorted(found, key=lambda place: -place.share)[:MOST_BLAMED]
