"""The Triton kernels that a call launches, each as the checks judge it."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from ..calls.frames import is_users
from ..compat.machine_code import occupancy_pct
from ..compat.triton_launches import Build
from ..records import kernels
from ..records.kernels import CodeFeature, Kernel, machine_code_of
from ..records.metrics import KernelMetrics, Metrics
from ..records.source import Line
from ..records.trace import Launch, Trace


def kernel_metrics(launched: Sequence[Kernel], expected: Metrics) -> KernelMetrics | None:
    """A case that launches none has metrics only if its baseline does."""
    if not (launched or expected.kernel):
        return None
    return KernelMetrics(len(launched), machine_code_of(launched))


def kernels_of(traces: Sequence[Trace], winners: Mapping[str, str]) -> tuple[Kernel, ...]:
    """Of the call that launches most. `winners` are a real GPU's configurations, by kernel."""
    launches = max(map(_triton_launches, traces), key=len, default=[])
    counts = collections.Counter(tuple(builds.values()) for builds, _ in launches)
    distinct = {tuple(builds.values()): (builds, line) for builds, line in launches}
    for key in distinct:
        for build in key:
            build.start()
    found = []
    for key, (builds, line) in distinct.items():
        offers = [replace(b.kernel, configuration=text) for text, b in builds.items()]
        kernel = _judged(offers, winners.get(offers[0].name, "").split(" and "))
        if not kernel.fault:
            occupancy = occupancy_pct(kernel, torch.cuda.get_device_properties())
            kernel = replace(kernel, occupancy_pct=occupancy)
        found.append(replace(located(kernel, line), launches=counts[key]))
    return tuple(found)


def _triton_launches(trace: Trace) -> list[tuple[Mapping[str, Build], Line]]:
    return [(each.builds, each.site.line) for each in trace.of_kind(Launch) if each.builds]


def located(kernel: Kernel, launched_at: Line) -> Kernel:
    """With short paths. No one edits generated code, so the line that launches it stands in."""

    def shown(place: str) -> str:
        file, _, number = place.rpartition(":")
        return str(Line(file, int(number)) if file and is_users(file) else launched_at)

    marks = tuple(replace(mark, line=shown(mark.line or kernel.line)) for mark in kernel.marks)
    return replace(kernel, line=shown(kernel.line), marks=marks)


def _judged(offers: list[Kernel], winners: list[str]) -> Kernel:
    fitting = [offer for offer in offers if not offer.fault]
    chosen = [offer for offer in fitting if offer.configuration in winners]
    if chosen or len(fitting) < 2:
        return (chosen or fitting or offers)[0]
    marks = _widest(fitting)
    for feature in kernels.GOOD:
        marks.extend(_by_number(fitting, feature)[-1])
    for feature in kernels.BAD:
        marks.extend(_by_number(fitting, feature)[0])
    return replace(
        min(fitting, key=lambda offer: offer.spill_bytes),
        marks=tuple(marks),
        code=sum(offer.code for offer in fitting),
        configuration=f"the best of {len(fitting)} configurations",
    )


def _by_number(offers: list[Kernel], feature: str) -> list[list[CodeFeature]]:
    return sorted((offer.marks_of(feature) for offer in offers), key=len)


def _widest(offers: list[Kernel]) -> list[CodeFeature]:
    accesses = [offer.marks_of(*kernels.ACCESSES) for offer in offers]
    return max(accesses, key=lambda marks: sum(mark.bits for mark in marks) / max(len(marks), 1))
