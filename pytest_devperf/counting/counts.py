"""Reading the counts from a trace: its totals, and what each call site adds to them."""

import collections
import zlib
from dataclasses import dataclass, field

from ..records.counts import CallSiteCounts, Counts, Traffic
from ..records.source import Line
from ..records.trace import CallSite, Collective, HostWork, Launch, Trace, View, Wait
from ..units import significant
from .prices import Prices

_MOST_SITES = 24  # a record keeps the costliest

_Kernel = tuple[str, tuple[int, ...]]  # an operator, and the shape of its data


@dataclass
class _Sums:
    """Of one call site."""

    operators: int = 0
    bytes: int = 0
    flops: int = 0
    python_calls: int = 0
    python_us: float = 0
    costs: dict[_Kernel, float] = field(default_factory=lambda: collections.defaultdict(float))
    runs: collections.Counter[_Kernel] = field(default_factory=collections.Counter)

    @property
    def cost_us(self) -> float:
        return sum(self.costs.values()) + self.python_us

    def add(self, other: "_Sums") -> None:
        self.operators += other.operators
        self.bytes += other.bytes
        self.flops += other.flops
        self.python_calls += other.python_calls
        self.python_us += other.python_us
        self.runs += other.runs
        for kernel, cost in other.costs.items():
            self.costs[kernel] += cost


def counts_of(trace: Trace, prices: Prices) -> Counts:
    sums, cost_by_count = _summed(trace, prices)
    by_layer = _by_layer(trace, sums)
    ranked = sorted(by_layer, key=lambda key: -by_layer[key].cost_us)[:_MOST_SITES]
    launches = list(trace.of_kind(Launch))
    flops: collections.Counter[str] = collections.Counter()
    for launch in launches:
        flops[launch.dtype] += launch.flops
    syncs = len(list(trace.of_kind(Wait)))
    cost = sum(each.cost_us for each in sums.values()) + syncs * prices.sync
    return Counts(
        operators=len(launches),
        bytes=sum(launch.bytes for launch in launches),
        flops=flops.total(),
        syncs=syncs,
        python_calls=sum(each.python_calls for each in sums.values()),
        collectives=_traffic(trace),
        cost_us=round(cost, 2),
        views=len(list(trace.of_kind(View))),
        comparisons=sum(launch.comparisons for launch in launches),
        flops_by_dtype=dict(sorted((+flops).items())),
        sites=tuple(_site(*key, by_layer[key]) for key in ranked),
        cost_by_count={name: significant(us) for name, us in sorted(cost_by_count.items()) if us},
        made_up_reads=tuple(map(str, trace.made_up_reads)),
    )


def operators_of(trace: Trace) -> dict[str, int]:
    """How often each has run."""
    runs = collections.Counter(launch.operator for launch in trace.of_kind(Launch))
    return dict(sorted(runs.items()))


def unpriced_costs(trace: Trace, prices: Prices) -> dict[str, float]:
    """By operator, for those whose bytes are all that is known of their work."""
    costs: dict[str, float] = collections.defaultdict(float)
    for launch in trace.of_kind(Launch):
        if not launch.is_priced:
            costs[launch.operator] += sum(prices.of_launch(launch).values())
    return dict(costs)


def arguments_digest(trace: Trace) -> str:
    """Of what picks each kernel and sizes its work, in whatever order they run."""
    calls = ((each.operator, each.operands, each.options) for each in trace.of_kind(Launch))
    total = sum(zlib.crc32(ascii(call).encode()) for call in calls)
    return f"{total % 2**32:08x}"


def _summed(trace: Trace, prices: Prices) -> tuple[dict[CallSite, _Sums], dict[str, float]]:
    """By call site, and the cost of each count."""
    sums: dict[CallSite, _Sums] = collections.defaultdict(_Sums)
    by_count: dict[str, float] = collections.defaultdict(float)
    for event in trace.events:
        if isinstance(event, HostWork):
            cost = event.python_calls * prices.python_call
            sums[event.site].python_calls += event.python_calls
            sums[event.site].python_us += cost
            by_count["python_calls"] += cost
        elif isinstance(event, View):
            sums[event.site].costs[event.operator, ()] += prices.view
            by_count["views"] += prices.view
        elif isinstance(event, Collective):
            sums[event.site].costs[event.operator, ()] += prices.collective
        elif isinstance(event, Launch):
            costs = prices.of_launch(event)
            _add_launch(sums[event.site], event, sum(costs.values()))
            for count, cost in costs.items():
                by_count[count] += cost
    return sums, by_count


def _add_launch(sums: _Sums, launch: Launch, cost: float) -> None:
    kernel = launch.called_as or launch.operator, launch.shape
    sums.operators += 1
    sums.bytes += launch.bytes
    sums.flops += launch.flops
    sums.costs[kernel] += cost
    sums.runs[kernel] += 1


def _by_layer(trace: Trace, sums: dict[CallSite, _Sums]) -> dict[tuple[str, Line], _Sums]:
    """Like layers count as one. A layer that does other work than most keeps its own name."""
    alike = collections.defaultdict(list)
    for site in sums:
        alike[trace.layer_name(site), site.line].append(site)
    merged: dict[tuple[str, Line], _Sums] = collections.defaultdict(_Sums)
    for (layer_name, line), sites in alike.items():
        work = {site: (sums[site].flops, sums[site].bytes) for site in sites}
        [(usual, count)] = collections.Counter(work.values()).most_common(1)
        for site in sites:
            stands_out = 2 * count > len(sites) and work[site] != usual
            name = trace.module_path(site) if stands_out else layer_name
            merged[name, line].add(sums[site])
    return merged


def _traffic(trace: Trace) -> dict[str, Traffic]:
    sizes = collections.defaultdict(list)
    for collective in trace.of_kind(Collective):
        sizes[collective.kind].append(collective.bytes)
    return {kind: Traffic(len(own), sum(own)) for kind, own in sorted(sizes.items())}


def _site(module: str, line: Line, sums: _Sums) -> CallSiteCounts:
    is_mostly_python = sums.python_us >= sum(sums.costs.values())
    operator, shape = ("", ()) if is_mostly_python else _costliest(sums)
    return CallSiteCounts(
        module=module,
        line=str(line),
        operator=operator,
        operators=sums.operators,
        bytes=sums.bytes,
        flops=sums.flops,
        python_calls=sums.python_calls,
        cost_us=significant(sums.cost_us),
        shape=str(list(shape)) if shape else "",
        line_id=line.id,
    )


def _costliest(sums: _Sums) -> _Kernel:
    """The operator that costs most, with the shape that it usually has."""
    by_operator: dict[str, float] = collections.defaultdict(float)
    for (operator, _), cost in sums.costs.items():
        by_operator[operator] += cost
    costliest = max(by_operator, key=by_operator.__getitem__)
    kernels = (kernel for kernel in sums.costs if kernel[0] == costliest)
    return max(kernels, key=lambda kernel: (sums.runs[kernel], sums.costs[kernel]))
