"""Adding up what a call does, by module and line."""

import collections
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..calls.frames import Line
from ..records.counts import Counts, Site, Traffic
from ..units import significant
from .prices import CPU, Prices

_MOST_SITES = 24  # a record keeps the costliest
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


class Where(NamedTuple):
    module: int  # its id
    line: Line


class Operation(NamedTuple):
    """One run of an operator."""

    name: str
    bytes: int
    flops: int = 0
    dtype: str = ""  # of its FLOPs
    comparisons: int = 0
    shape: tuple[int, ...] = ()
    is_on_host: bool = False
    copied_bytes: int = 0  # between the host and the device
    skipped_flops: int = 0  # those that a causal mask saves
    is_replayed: bool = False  # by a graph, and so not launched


class Collective(NamedTuple):
    kind: str
    dtype: str
    bytes: int
    where: Where


def module_name(module: int, paths: Mapping[int, str]) -> str:
    """With `*` for an index, so that the layers of a model count as one."""
    return _INDEX.sub("*", paths.get(module, ""))


@dataclass
class _Sums:
    """Of one place."""

    operators: int = 0
    bytes: int = 0
    flops: int = 0
    python_calls: int = 0
    # By operator and shape.
    costs: dict[tuple[str, tuple[int, ...]], float] = field(
        default_factory=lambda: collections.defaultdict(float)
    )
    runs: collections.Counter[tuple[str, tuple[int, ...]]] = field(
        default_factory=collections.Counter
    )

    def add(self, other: "_Sums") -> None:
        self.operators += other.operators
        self.bytes += other.bytes
        self.flops += other.flops
        self.python_calls += other.python_calls
        self.runs += other.runs
        for name, cost in other.costs.items():
            self.costs[name] += cost


class Tally:
    """The operators of one call, with their prices."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._places: dict[Where, _Sums] = collections.defaultdict(_Sums)
        self._flops: collections.Counter[str] = collections.Counter()
        self._costs: dict[str, float] = collections.defaultdict(float)  # by count
        self._views = 0
        self._comparisons = 0
        self.log: list[Operation] = []
        self.collectives: list[Collective] = []
        self.operators: collections.Counter[str] = collections.Counter()

    def add_view(self, where: Where, name: str) -> None:
        self._views += 1
        self._costs["views"] += self._prices.view
        self._places[where].costs[name, ()] += self._prices.view

    def add_operator(self, where: Where, operation: Operation, called: str = "") -> float:
        """Returns its cost. `called` is the operator that it is a part of, if any."""
        prices = CPU if operation.is_on_host else self._prices
        rate = prices.flop_in.get(operation.dtype, prices.flop)
        costs = {
            "operators": prices.view if operation.is_replayed else prices.operator,
            "bytes": operation.bytes * prices.byte + operation.copied_bytes * prices.copied_byte,
            "flops": (operation.flops - operation.skipped_flops) * rate,
            "comparisons": operation.comparisons * prices.comparison,
        }
        for count, cost in costs.items():
            self._costs[count] += cost
        sums = self._places[where]
        sums.operators += 1
        sums.bytes += operation.bytes
        sums.flops += operation.flops
        sums.costs[called or operation.name, operation.shape] += sum(costs.values())
        sums.runs[called or operation.name, operation.shape] += 1
        self.log.append(operation)
        self.operators[operation.name] += 1
        self._flops[operation.dtype] += operation.flops
        self._comparisons += operation.comparisons
        return sum(costs.values())

    def add_collective(self, name: str, collective: Collective) -> None:
        self.collectives.append(collective)
        self._places[collective.where].costs[name, ()] += self._prices.collective

    def counts(
        self, python_calls: Mapping[Where, int], syncs: int, paths: Mapping[int, str]
    ) -> tuple[Counts, list[Line]]:
        """With the line of each site. `paths` are the modules' names, by id."""
        for where, calls in python_calls.items():
            self._places[where].python_calls = calls
        merged: dict[tuple[str, Line], _Sums] = collections.defaultdict(_Sums)
        for where, name in self._names(paths).items():
            merged[name, where.line].add(self._places[where])
        ranked = sorted(merged, key=lambda place: -self._cost(merged[place]))[:_MOST_SITES]
        cost = sum(map(self._cost, merged.values())) + syncs * self._prices.sync
        costs = self._costs | {
            "python_calls": sum(python_calls.values()) * self._prices.python_call
        }
        counts = Counts(
            operators=self.operators.total(),
            bytes=sum(sums.bytes for sums in merged.values()),
            flops=self._flops.total(),
            syncs=syncs,
            python_calls=sum(python_calls.values()),
            collectives=self._traffic(),
            cost_us=round(cost, 2),
            views=self._views,
            comparisons=self._comparisons,
            flops_by_dtype=dict(sorted((+self._flops).items())),
            sites=tuple(self._site(*place, merged[place]) for place in ranked),
            cost_by_count={name: significant(own) for name, own in sorted(costs.items()) if own},
        )
        return counts, [line for _, line in ranked]

    def _names(self, paths: Mapping[int, str]) -> dict[Where, str]:
        """Like layers count as one. A layer that does other work than most keeps its own name."""
        layers = collections.defaultdict(list)
        for where in self._places:
            layers[module_name(where.module, paths), where.line].append(where)
        names = {}
        for (pattern, _), places in layers.items():
            work = {each: (self._places[each].flops, self._places[each].bytes) for each in places}
            [(usual, count)] = collections.Counter(work.values()).most_common(1)
            for each in places:
                stands_out = 2 * count > len(places) and work[each] != usual
                names[each] = paths.get(each.module, "") if stands_out else pattern
        return names

    def _traffic(self) -> dict[str, Traffic]:
        sizes = collections.defaultdict(list)
        for collective in self.collectives:
            sizes[collective.kind].append(collective.bytes)
        return {kind: Traffic(len(own), sum(own)) for kind, own in sorted(sizes.items())}

    def _cost(self, sums: _Sums) -> float:
        return sum(sums.costs.values()) + sums.python_calls * self._prices.python_call

    def _site(self, module: str, line: Line, sums: _Sums) -> Site:
        cost = self._cost(sums)
        totals = sums.operators, sums.bytes, sums.flops, sums.python_calls, significant(cost)
        if 2 * sum(sums.costs.values()) <= cost:  # it is mostly Python
            return Site(module, str(line), "", *totals)
        by_operator: dict[str, float] = collections.defaultdict(float)
        for (name, _), own in sums.costs.items():
            by_operator[name] += own
        operator = max(by_operator, key=by_operator.__getitem__)
        keys = (key for key in sums.costs if key[0] == operator)
        _, shape = max(keys, key=lambda key: (sums.runs[key], sums.costs[key]))  # the usual one
        return Site(module, str(line), operator, *totals, str(list(shape)) if shape else "")
