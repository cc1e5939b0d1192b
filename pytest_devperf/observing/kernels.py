"""The Triton kernels that a call launches, each as the checks judge it."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from ..calls.frames import Line, is_users
from ..compat.machine_code import occupancy_pct
from ..dry.counting import Launched
from ..records import kernels
from ..records.kernels import Kernel, Mark


def kernels_of(launches: Sequence[Launched], winners: Mapping[str, str]) -> tuple[Kernel, ...]:
    """`winners` are the configurations that a real GPU's autotuner has chosen, by kernel."""
    counts = collections.Counter(tuple(launch.builds.values()) for launch in launches)
    distinct = {tuple(launch.builds.values()): launch for launch in launches}
    for builds in distinct:
        for build in builds:
            build.start()
    found = []
    for key, launch in distinct.items():
        offers = [replace(b.kernel, configuration=text) for text, b in launch.builds.items()]
        kernel = _judged(offers, winners.get(offers[0].name, "").split(" and "))
        if not kernel.fault:
            occupancy = occupancy_pct(kernel, torch.cuda.get_device_properties())
            kernel = replace(kernel, occupancy_pct=occupancy)
        found.append(replace(located(kernel, launch.line), launches=counts[key]))
    return tuple(found)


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


def _by_number(offers: list[Kernel], feature: str) -> list[list[Mark]]:
    return sorted((offer.marks_of(feature) for offer in offers), key=len)


def _widest(offers: list[Kernel]) -> list[Mark]:
    accesses = [offer.marks_of(*kernels.ACCESSES) for offer in offers]
    return max(accesses, key=lambda marks: sum(mark.bits for mark in marks) / max(len(marks), 1))
