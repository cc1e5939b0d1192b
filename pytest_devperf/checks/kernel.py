"""The `kernel` check: whether Triton's kernels compile and fit, and their machine code is as good.

Registers and occupancy are only shown. Both have been seen to improve in a change that was slower.
"""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..records import kernels
from ..records.finding import HAS_CHANGED, Finding
from ..records.kernels import Kernel
from ..records.observation import Figures, Observation
from ..units import MOST_BLAMED, counted, listed
from .check import NEW_OR_LOST, Check, size_growth
from .evidence import Evidence

if TYPE_CHECKING:
    from ..observing.subject import Subject

_SIZES = "registers", "spill_bytes", "shared_bytes"
_WIDTHS = 256, 128, 64, 32, 16, 8  # bits


class Kernels(Check):
    name = "kernel"
    is_counted = True

    def observe(self, subject: "Subject") -> Observation | None:
        if subject.conditions.device.device.type != "cuda":
            return None
        if not (subject.kernels or self.name in subject.expected):
            return None
        figures: Figures = {"kernels": len(subject.kernels)}
        for name, own in _by_name(subject.kernels).items():
            figures |= {f"{name}: {key}": value for key, value in _figures(own).items() if value}
        return Observation(figures)

    def outdates(self, stored: Figures, now: Figures, speed_has_moved: bool) -> bool:
        """It has no tolerance, so no loss can add up."""
        return stored != now

    def only_adds_evidence(self, evidence: Evidence) -> bool:
        return evidence.measurement.is_timed

    def judge(self, evidence: Evidence) -> Finding | None:
        launched = evidence.measurement.description.kernels
        target = evidence.criteria.target or "this GPU"
        faulty = [kernel for kernel in launched if kernel.fault]
        if faulty:
            return fault_finding(faulty[0], target)
        compared = evidence.observed(self.name, "kernels")
        if not (compared and launched):
            return None
        old = _stored(compared[0])
        new = _by_name(launched)
        figures: Figures = {"kernels": len(launched), "baseline_kernels": compared[0]["kernels"]}
        if _pooled(list(old.values())).get("code") == _figures(launched)["code"]:
            return self.finding("pass", "kernel: its machine code is identical", figures)
        # Once kernels are renamed, split or fused, only the whole case can be compared.
        pairs = [(_pooled(list(old.values())), list(launched))] if old else []
        if old.keys() == new.keys():
            pairs = [(old[name], new[name]) for name in new]
        losses = [loss for before, own in pairs for loss in _losses(before, own, target)]
        sizes = ((_named(own), _sizes(before, own)) for before, own in pairs)
        shown = [f"{name}: {text}" for name, text in sizes if text]
        figures[HAS_CHANGED] = 1
        told = "; ".join([*losses, *shown[:MOST_BLAMED]])
        reason = f"kernel: {told or 'its machine code has changed'}"
        if not (losses and evidence.criteria.target):  # a timed run has the time to go by
            return self.finding("pass", reason, figures)
        factor = max(NEW_OR_LOST, *(_spill_growth(before, own) for before, own in pairs))
        return self.finding("regressed", reason, figures, factor=factor)


def fault_finding(kernel: Kernel, target: str) -> Finding:
    verb, _, cause = kernel.fault.partition(": ")
    reason = f"kernel: {kernel.name} {verb} on {target}: {cause}; it is at {kernel.line}"
    return Finding(Kernels.name, "regressed", reason, {kernels.FAULTS: 1})


def _by_name(launched: Sequence[Kernel]) -> dict[str, list[Kernel]]:
    groups = collections.defaultdict(list)
    for kernel in launched:
        groups[kernel.name].append(kernel)
    return groups


def _figures(own: Sequence[Kernel]) -> Figures:
    """Of several kernels as one. A width's figure is the number of accesses that have it."""
    each = []
    for kernel in own:
        marks = (f"{m.feature} {m.bits}" if m.bits else m.feature for m in kernel.marks)
        sizes = {name: getattr(kernel, name) for name in (*_SIZES, "code")}
        each.append(sizes | collections.Counter(marks))
    return _pooled(each)


def _pooled(each: list[Figures]) -> Figures:
    pooled: Figures = {}
    for figures in each:
        for name, value in figures.items():
            so_far = pooled.get(name, 0)
            pooled[name] = max(so_far, value) if name in _SIZES else so_far + value
    return pooled


def _stored(figures: Figures) -> dict[str, Figures]:
    by_name: dict[str, Figures] = collections.defaultdict(dict)
    for key, value in figures.items():
        name, _, figure = key.rpartition(": ")
        if name:
            by_name[name][figure] = value
    return by_name


def _losses(before: Figures, own: list[Kernel], target: str) -> Iterator[str]:
    """Each is what happened, and then where."""
    now = _figures(own)
    for feature in kernels.GOOD:
        if before.get(feature) and not now.get(feature):
            culprit = max(own, key=lambda kernel: len(kernel.marks_of(*kernels.BAD)))
            place = _place(
                culprit, kernels.SLOW_PRODUCTS if feature == kernels.TENSOR_CORES else "load"
            )
            yield f"{culprit.name} has lost its {feature} on {target}; {place}"
    for feature in kernels.BAD:
        if now.get(feature) and not before.get(feature):
            culprit = next(kernel for kernel in own if kernel.marks_of(feature))
            yield f"{culprit.name} now has {feature} on {target}; {_place(culprit, feature)}"
    for kind in kernels.ACCESSES:
        yield from _narrowed(kind, before, own, target)
    spilled = before.get("spill_bytes", 0)
    if now["spill_bytes"] > spilled:
        culprit = max(own, key=lambda kernel: kernel.spill_bytes)
        change = f"spills {culprit.spill_bytes} bytes a thread on {target}, from {spilled:g}"
        yield f"{culprit.name} {change}; {_place(culprit)}"


def _spill_growth(before: Figures, own: list[Kernel]) -> float:
    return size_growth(before.get("spill_bytes", 0), _figures(own)["spill_bytes"])


def _narrowed(kind: str, before: Figures, own: list[Kernel], target: str) -> Iterator[str]:
    """There are fewer that are so wide, and more that are narrower. One of these is no loss."""
    now = _figures(own)
    gains = {
        bits: now.get(f"{kind} {bits}", 0) - before.get(f"{kind} {bits}", 0) for bits in _WIDTHS
    }
    for wide in _WIDTHS:
        has_fewer = sum(gain for bits, gain in gains.items() if bits >= wide) < 0
        narrower = {bits: gain for bits, gain in gains.items() if bits < wide}
        if has_fewer and sum(narrower.values()) > 0:
            bits = max(narrower, key=narrower.__getitem__)
            narrow = (replace(k, marks=tuple(m for m in k.marks if m.bits == bits)) for k in own)
            culprit = max(narrow, key=lambda kernel: len(kernel.marks_of(kind)))
            change = f"a {kind} narrowed from {wide} to {bits} bits on {target}"
            yield f"in {culprit.name}, {change}; {_place(culprit, kind)}"
            return


def _place(kernel: Kernel, *features: str) -> str:
    lines = list(dict.fromkeys(mark.line for mark in kernel.marks_of(*features)))
    configuration = f", in {kernel.configuration}" if kernel.configuration else ""
    return f"see {listed(lines or [kernel.line])}{configuration}"


def _named(own: list[Kernel]) -> str:
    names = {kernel.name for kernel in own}
    return names.pop() if len(names) == 1 else f"the largest of {counted(len(own), 'kernel')}"


def _sizes(before: Figures, own: list[Kernel]) -> str:
    now = _figures(own)
    changed = (name for name in _SIZES if before.get(name, 0) != now[name])
    return ", ".join(f"{n.replace('_', ' ')} {before.get(n, 0):g} → {now[n]:g}" for n in changed)
