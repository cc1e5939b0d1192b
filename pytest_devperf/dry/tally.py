"""Adding up what a call does, by module and line."""

import collections
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..calls.frames import Line
from ..records.counts import Counts, Site, Traffic
from ..units import significant
from .prices import Prices

Where = tuple[int, str, int]  # a module's id, a file and a line number

_MOST_SITES = 24  # a record keeps the costliest
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass
class _Sums:
    """Of one place."""

    operators: int = 0
    bytes: int = 0
    flops: int = 0
    python_calls: int = 0
    costs: dict[str, float] = field(
        default_factory=lambda: collections.defaultdict(float)
    )  # by operator

    def add(self, other: "_Sums") -> None:
        self.operators += other.operators
        self.bytes += other.bytes
        self.flops += other.flops
        self.python_calls += other.python_calls
        for name, cost in other.costs.items():
            self.costs[name] += cost


class Tally:
    """The operators of one call, with their prices."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._places: dict[Where, _Sums] = collections.defaultdict(_Sums)
        self._flops: collections.Counter[str] = collections.Counter()
        self._collectives: dict[str, Traffic] = {}
        self._views = 0
        self._comparisons = 0
        self.operators: collections.Counter[str] = collections.Counter()

    def add_view(self, where: Where, name: str) -> None:
        self._views += 1
        self._places[where].costs[name] += self._prices.view

    def add_operator(
        self,
        where: Where,
        name: str,
        size: int,
        flops: tuple[str, int] = ("", 0),
        comparisons: int = 0,
    ) -> float:
        """`flops` has their dtype and their number. Returns the cost."""
        prices = self._prices
        dtype, count = flops
        cost = prices.operator + size * prices.byte + comparisons * prices.comparison
        cost += count * prices.flop_in.get(dtype, prices.flop)
        sums = self._places[where]
        sums.operators += 1
        sums.bytes += size
        sums.flops += count
        sums.costs[name] += cost
        self.operators[name] += 1
        self._flops[dtype] += count
        self._comparisons += comparisons
        return cost

    def add_collective(self, where: Where, name: str, kind: str, size: int) -> None:
        so_far = self._collectives.get(kind, Traffic(0, 0))
        self._collectives[kind] = Traffic(so_far.calls + 1, so_far.bytes + size)
        self._places[where].costs[name] += self._prices.collective

    def counts(
        self, python_calls: Mapping[Where, int], syncs: int, paths: Mapping[int, str]
    ) -> tuple[Counts, list[Line]]:
        """With the line of each site. `paths` are the modules' names, by id."""
        for where, calls in python_calls.items():
            self._places[where].python_calls = calls
        merged: dict[tuple[str, Line], _Sums] = collections.defaultdict(_Sums)
        for (module, file, number), sums in self._places.items():
            merged[_INDEX.sub("*", paths.get(module, "")), Line(file, number)].add(sums)
        sites = [(self._site(*place, sums), place[1]) for place, sums in merged.items()]
        sites.sort(key=lambda each: -each[0].cost_us)
        cost = sum(map(self._cost, merged.values())) + syncs * self._prices.sync
        counts = Counts(
            operators=self.operators.total(),
            bytes=sum(sums.bytes for sums in merged.values()),
            flops=self._flops.total(),
            syncs=syncs,
            python_calls=sum(python_calls.values()),
            collectives=dict(sorted(self._collectives.items())),
            cost_us=round(cost, 2),
            views=self._views,
            comparisons=self._comparisons,
            flops_by_dtype=dict(sorted((+self._flops).items())),
            sites=tuple(site for site, _ in sites[:_MOST_SITES]),
        )
        return counts, [line for _, line in sites[:_MOST_SITES]]

    def _cost(self, sums: _Sums) -> float:
        return sum(sums.costs.values()) + sums.python_calls * self._prices.python_call

    def _site(self, module: str, line: Line, sums: _Sums) -> Site:
        cost = self._cost(sums)
        is_mostly_python = 2 * sum(sums.costs.values()) <= cost
        operator = "" if is_mostly_python else max(sums.costs, key=sums.costs.__getitem__)
        totals = sums.operators, sums.bytes, sums.flops, sums.python_calls
        return Site(module, line.portable, operator, *totals, significant(cost))
