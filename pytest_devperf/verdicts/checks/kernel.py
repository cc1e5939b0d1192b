"""The `kernel` check: whether Triton's kernels compile and fit, and their machine code is as good.

Registers and occupancy are only shown. Both have been seen to improve in a change that was slower.
"""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...records import kernels
from ...records.finding import Finding
from ...records.kernels import Kernel, machine_code_of, pooled
from ...records.metrics import MachineCode, Metrics
from ...units import MOST_BLAMED, counted, listed
from ..evidence import Evidence
from .check import NEW_OR_LOST, Check, size_growth

_SIZES = "registers", "spill_bytes", "shared_bytes"
_WIDTHS = 256, 128, 64, 32, 16, 8  # bits


class KernelCheck(Check):
    name = "kernel"
    is_counted = True

    def outdates(self, stored: Metrics, now: Metrics, speed_has_moved: bool) -> bool:
        """It has no tolerance, so no small changes can add up."""
        return stored.kernel != now.kernel

    def only_adds_evidence(self, evidence: Evidence) -> bool:
        return evidence.measurement.is_timed

    def judge(self, evidence: Evidence) -> Finding | None:
        launched = evidence.measurement.description.kernels
        target = evidence.criteria.target or "this GPU"
        faulty = [kernel for kernel in launched if kernel.fault]
        if faulty:
            return fault_finding(faulty[0], target)
        compared = evidence.before_and_now(lambda each: each.kernel)
        if not (compared and launched):
            return None
        before = compared[0]
        figures: dict[str, float] = {"kernels": len(launched), "baseline_kernels": before.kernels}
        old = before.machine_code
        if old and pooled(old).digest == _as_one(launched).digest:
            return self.finding("pass", "kernel: its machine code is identical", figures)
        pairs = _pairs(old, launched)
        faults = [fault for code, own in pairs for fault in _regressions(code, own, target)]
        sizes = ((_named(own), _sizes(code, own)) for code, own in pairs)
        shown = [f"{name}: {text}" for name, text in sizes if text]
        told = "; ".join([*faults, *shown[:MOST_BLAMED]])
        reason = f"kernel: {told or 'its machine code has changed'}"
        if not (faults and evidence.criteria.target):  # a timed run has the time to go by
            return self.finding("pass", reason, figures, kind="news")
        spills = (size_growth(code.spill_bytes, _as_one(own).spill_bytes) for code, own in pairs)
        factor = max(NEW_OR_LOST, *spills)
        return self.finding("regressed", reason, figures, factor=factor, kind="news")


def fault_finding(kernel: Kernel, target: str) -> Finding:
    verb, _, cause = kernel.fault.partition(": ")
    reason = f"kernel: {kernel.name} {verb} on {target}: {cause}; it is at {kernel.line}"
    return Finding(KernelCheck.name, "regressed", reason, kind="cannot run")


def _as_one(own: Sequence[Kernel]) -> MachineCode:
    return pooled(machine_code_of(own))


def _pairs(
    old: Sequence[MachineCode], launched: Sequence[Kernel]
) -> list[tuple[MachineCode, list[Kernel]]]:
    """By name. Once kernels are renamed, split or fused, only the whole case can be compared."""
    by_name = collections.defaultdict(list)
    for kernel in launched:
        by_name[kernel.name].append(kernel)
    before = {code.name: code for code in old}
    if before.keys() == by_name.keys():
        return [(before[name], own) for name, own in by_name.items()]
    return [(pooled(old), list(launched))] if old else []


def _regressions(before: MachineCode, own: list[Kernel], target: str) -> Iterator[str]:
    """Each is what happened, and then where."""
    now = _as_one(own)
    for feature in kernels.GOOD:
        if before.count_of(feature) and not now.count_of(feature):
            culprit = max(own, key=lambda kernel: len(kernel.marks_of(*kernels.BAD)))
            instead = kernels.SLOW_PRODUCTS if feature == kernels.TENSOR_CORES else "load"
            yield f"{culprit.name} has lost its {feature} on {target}; {_lines(culprit, instead)}"
    for feature in kernels.BAD:
        if now.count_of(feature) and not before.count_of(feature):
            culprit = next(kernel for kernel in own if kernel.marks_of(feature))
            yield f"{culprit.name} now has {feature} on {target}; {_lines(culprit, feature)}"
    for kind in kernels.ACCESSES:
        yield from _narrowed(kind, before, own, target)
    if now.spill_bytes > before.spill_bytes:
        culprit = max(own, key=lambda kernel: kernel.spill_bytes)
        spills = f"spills {culprit.spill_bytes} bytes a thread on {target}"
        yield f"{culprit.name} {spills}, from {before.spill_bytes}; {_lines(culprit)}"


def _narrowed(kind: str, before: MachineCode, own: list[Kernel], target: str) -> Iterator[str]:
    """Both must hold: fewer accesses are so wide, and more are narrower."""
    now = _as_one(own)
    gains = {bits: now.count_of(kind, bits) - before.count_of(kind, bits) for bits in _WIDTHS}
    for wide in _WIDTHS:
        has_fewer = sum(gain for bits, gain in gains.items() if bits >= wide) < 0
        narrower = {bits: gain for bits, gain in gains.items() if bits < wide}
        if has_fewer and sum(narrower.values()) > 0:
            bits = max(narrower, key=narrower.__getitem__)
            narrow = (replace(k, marks=tuple(m for m in k.marks if m.bits == bits)) for k in own)
            culprit = max(narrow, key=lambda kernel: len(kernel.marks_of(kind)))
            change = f"a {kind} narrowed from {wide} to {bits} bits on {target}"
            yield f"in {culprit.name}, {change}; {_lines(culprit, kind)}"
            return


def _lines(kernel: Kernel, *features: str) -> str:
    lines = list(dict.fromkeys(mark.line for mark in kernel.marks_of(*features)))
    configuration = f", in {kernel.configuration}" if kernel.configuration else ""
    return f"see {listed(lines or [kernel.line])}{configuration}"


def _named(own: list[Kernel]) -> str:
    names = {kernel.name for kernel in own}
    return names.pop() if len(names) == 1 else f"the largest of {counted(len(own), 'kernel')}"


def _sizes(before: MachineCode, own: list[Kernel]) -> str:
    now = _as_one(own)
    pairs = ((name.replace("_", " "), getattr(before, name), getattr(now, name)) for name in _SIZES)
    return ", ".join(f"{noun} {old} → {new}" for noun, old, new in pairs if old != new)
