"""Reading the memory from a trace: the call's peak, and what is live at that moment."""

import collections
import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..records.memory import ACTIVATIONS, Holding, MemoryUse
from ..records.metrics import STORED_SITES
from ..records.source import Line
from ..records.targets import Target
from ..records.trace import Allocation, Free, Trace
from ..units import MIB, significant

_TIMELINE_POINTS = 40  # enough for a chart, and one short line in a baseline


class MemoryReading(NamedTuple):
    peak_bytes: int  # above what was there before the call
    allocated_bytes: int
    use: MemoryUse
    timeline_mib: tuple[float, ...] | None = None


def memory_of(trace: Trace, target: Target | None) -> MemoryReading:
    """Only a GPU target's trace tells what was there before the call, and of which kind all is."""
    changes = [event for event in trace.events if isinstance(event, Allocation | Free)]
    levels = list(itertools.accumulate(map(_growth, changes), initial=0))
    peak = max(levels)
    until_the_peak = changes[: levels.index(peak)]
    live = _live_after([*trace.residents, *until_the_peak])
    last = until_the_peak[-1] if until_the_peak else None
    peak_line = str(last.site.line) if isinstance(last, Allocation) and last.site else ""
    use = MemoryUse(_holdings(trace, live), peak_line)
    allocated = sum(event.bytes for event in changes if isinstance(event, Allocation))
    if target is None:
        return MemoryReading(peak, allocated, use)
    before = sum(resident.bytes for resident in trace.residents)
    use = replace(use, before_bytes=before, capacity_bytes=target.usable_bytes)
    return MemoryReading(peak, allocated, _with_kinds(use, trace, live), _timeline(levels, before))


def allocator_steps(trace: Trace) -> dict[int, list[tuple[int, int, int]]]:
    """By device: each block with its size and its stream, and with a size of 0 when it is freed."""
    steps = collections.defaultdict(list)
    devices = {}
    for event in (*trace.residents, *trace.events):
        if isinstance(event, Allocation) and event.bytes:
            devices[event.block] = event.device, event.bytes
            steps[event.device].append((event.block, event.bytes, event.stream))
        elif isinstance(event, Free) and event.block in devices:
            device, size = devices[event.block]
            if event.bytes == size:  # or else it is one of the many that the call can't reach
                steps[device].append((event.block, 0, 0))
    return steps


def _growth(change: Allocation | Free) -> int:
    return change.bytes if isinstance(change, Allocation) else -change.bytes


def _live_after(changes: list[Allocation | Free]) -> list[Allocation]:
    """Each block with the size that it then has."""
    blocks: dict[int, Allocation] = {}
    sizes: collections.Counter[int] = collections.Counter()
    for change in changes:
        sizes[change.block] += _growth(change)
        if isinstance(change, Allocation):
            blocks.setdefault(change.block, change)
    return [replace(block, bytes=sizes[key]) for key, block in blocks.items() if sizes[key] > 0]


def _holdings(trace: Trace, live: list[Allocation]) -> tuple[Holding, ...]:
    groups: dict[tuple[str, Line, str, str], list[Allocation]] = collections.defaultdict(list)
    for block in live:
        if block.site:
            key = trace.layer_name(block.site), block.site.line, block.operator, block.dtype
            groups[key].append(block)
    holdings = []
    for (module, line, operator, dtype), blocks in groups.items():
        largest = max(blocks, key=lambda block: block.bytes)
        shape = str(list(largest.shape)) if dtype else ""
        size = sum(block.bytes for block in blocks)
        holding = Holding(module, str(line), operator, dtype, shape, len(blocks), size, line.id)
        holdings.append(holding)
    holdings.sort(key=lambda holding: -holding.bytes)
    return tuple(holdings[:STORED_SITES])


def _with_kinds(use: MemoryUse, trace: Trace, live: list[Allocation]) -> MemoryUse:
    by_kind: collections.Counter[str] = collections.Counter()
    activations: collections.Counter[str] = collections.Counter()
    for block in live:
        by_kind[block.kind] += block.bytes
        if block.kind == ACTIVATIONS and block.site:
            activations[trace.layer_name(block.site)] += block.bytes
    use = replace(use, by_kind=dict(by_kind.most_common()))
    return replace(use, activations=dict(activations.most_common()))


def _timeline(levels: list[int], before: int) -> tuple[float, ...]:
    """The highest level in each stretch of the allocations."""
    stretches = np.array_split(levels, min(len(levels), _TIMELINE_POINTS))
    return tuple(significant((before + int(stretch.max())) / MIB, 3) for stretch in stretches)
