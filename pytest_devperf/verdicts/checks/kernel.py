"""The `kernel` check: whether Triton's kernels can run, and their machine code is as good.

Registers and occupancy are only shown. Both have been seen to improve in a change that was slower.
"""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...records import kernels
from ...records.finding import Finding
from ...records.kernels import Kernel, machine_code_of, pooled
from ...records.metrics import MachineCode, Metrics
from ...units import MOST_BLAMED, counted, listed
from ..evidence import Evidence
from .check import NEW_OR_LOST, Check, size_growth

_SIZES = "registers", "spill_bytes", "shared_bytes"
_WIDTHS = 256, 128, 64, 32, 16, 8  # bits
_NOTABLE_SHARE = 0.05  # of the case's time; no one would notice worse code in less


class _Regression(NamedTuple):
    text: str  # what happened, and then where
    share: float  # of the case's time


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
        found = [each for code, own in pairs for each in _regressions(code, own, target)]
        faults = [text for text, share in found if share >= _NOTABLE_SHARE]
        faults_shown = faults or [text for text, _ in found]
        sizes = ((_named(own), _sizes(code, own)) for code, own in pairs)
        shown = [f"{name}: {text}" for name, text in sizes if text]
        told = "; ".join([*faults_shown, *shown[:MOST_BLAMED]])
        reason = f"kernel: {told or 'its machine code has changed'}"
        # A timed run has the time to go by.
        if not (faults and evidence.criteria.target) or _has_become_faster(evidence):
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


def _has_become_faster(evidence: Evidence) -> bool:
    compared = evidence.before_and_now(lambda each: each.work.predicted if each.work else None)
    if not compared:
        return False
    before, [now, *_] = compared
    allowed = 1 + evidence.criteria.tolerance_pct / 100
    return now.model == before.model and now.time_us * allowed < before.time_us


def _regressions(before: MachineCode, own: list[Kernel], target: str) -> Iterator[_Regression]:
    now = _as_one(own)
    for feature in kernels.GOOD:
        if before.count_of(feature) and not now.count_of(feature):
            culprit = max(own, key=lambda k: (len(k.marks_of(*kernels.BAD)), k.time_share))
            instead = kernels.SLOW_PRODUCTS if feature == kernels.TENSOR_CORES else "load"
            text = f"{culprit.name} has lost its {feature} on {target}; {_lines(culprit, instead)}"
            yield _Regression(text, culprit.time_share)
    for feature in kernels.BAD:
        if now.count_of(feature) and not before.count_of(feature):
            culprit = max((k for k in own if k.marks_of(feature)), key=lambda k: k.time_share)
            text = f"{culprit.name} now has {feature} on {target}; {_lines(culprit, feature)}"
            yield _Regression(text, culprit.time_share)
    for kind in kernels.ACCESSES:
        yield from _narrowed(kind, before, own, target)
    if now.spill_bytes > before.spill_bytes:
        culprit = max(own, key=lambda kernel: kernel.spill_bytes)
        spills = f"spills {culprit.spill_bytes} bytes a thread on {target}"
        text = f"{culprit.name} {spills}, from {before.spill_bytes}; {_lines(culprit)}"
        yield _Regression(text, culprit.time_share)


def _narrowed(
    kind: str, before: MachineCode, own: list[Kernel], target: str
) -> Iterator[_Regression]:
    """Both must hold: fewer accesses are so wide, and more are narrower."""
    now = _as_one(own)
    gains = {bits: now.count_of(kind, bits) - before.count_of(kind, bits) for bits in _WIDTHS}
    for wide in _WIDTHS:
        has_fewer = sum(gain for bits, gain in gains.items() if bits >= wide) < 0
        narrower = {bits: gain for bits, gain in gains.items() if bits < wide}
        if has_fewer and sum(narrower.values()) > 0:
            bits = max(narrower, key=narrower.__getitem__)
            narrow = (replace(k, marks=tuple(m for m in k.marks if m.bits == bits)) for k in own)
            culprit = max(narrow, key=lambda kernel: _share_of(kind, kernel))
            change = f"a {kind} narrowed from {wide} to {bits} bits on {target}"
            text = f"in {culprit.name}, {change}; {_lines(culprit, kind)}"
            yield _Regression(text, _share_of(kind, culprit))
            return


def _share_of(kind: str, kernel: Kernel) -> float:
    """Of the case's time, as far as the bytes of those accesses tell."""
    by_line = {mark.line: mark.share for mark in kernel.marks_of(kind)}
    return kernel.time_share * sum(by_line.values())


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
