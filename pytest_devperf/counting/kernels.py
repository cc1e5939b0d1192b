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
from ..records.metrics import KernelMetrics, Metrics, TritonCompiles
from ..records.source import Line
from ..records.trace import Launch, Trace, TritonWork


def kernel_metrics(launched: Sequence[Kernel], expected: Metrics) -> KernelMetrics | None:
    """A case that launches none has metrics only if its baseline does."""
    if not (launched or expected.kernel):
        return None
    return KernelMetrics(len(launched), machine_code_of(launched))


def kernels_of(
    traces: Sequence[Trace], winners: Mapping[str, str], shares: Mapping[str, float] | None = None
) -> tuple[Kernel, ...]:
    """Of the call that launches most.

    `winners` are a real GPU's configurations, and `shares` those of the time, both by kernel.
    """
    alike = collections.defaultdict(list)
    for launch in max(map(_triton_launches, traces), key=len, default=[]):
        alike[_judged(launch, winners)].append(launch)
    found = []
    for (configuration, build), launches in alike.items():
        kernel = replace(build.kernel, configuration=configuration, launches=len(launches))
        if not kernel.fault:
            occupancy = occupancy_pct(kernel, torch.cuda.get_device_properties())
            kernel = replace(kernel, occupancy_pct=occupancy, marks=_weighed(kernel, launches))
        if shares:
            kernel = replace(kernel, time_share=round(shares.get(kernel.name, 1), 3))
        found.append(located(kernel, launches[0].site.line))
    return tuple(found)


def _triton_launches(trace: Trace) -> list[Launch]:
    return [each for each in trace.of_kind(Launch) if each.builds]


def _judged(launch: Launch, winners: Mapping[str, str]) -> tuple[str, Build]:
    """A real GPU's winner if it fits, and otherwise the one that was launched."""
    assert launch.builds
    named = winners.get(launch.operator, "").split(" and ")
    fitting = (
        each for each in launch.builds.items() if each[0] in named and not each[1].kernel.fault
    )
    return next(fitting, next(iter(launch.builds.items())))


def _weighed(kernel: Kernel, launches: list[Launch]) -> tuple[CodeFeature, ...]:
    """Each load and store with its line's share of the bytes, if those were counted."""
    sizes: collections.Counter[str] = collections.Counter()
    for launch in launches:
        sizes.update(dict(launch.form.bytes_by_line) if isinstance(launch.form, TritonWork) else {})
    return tuple(
        replace(mark, share=round(sizes[mark.line] / sizes.total(), 3))
        if mark.feature in kernels.ACCESSES and sizes.total()
        else mark
        for mark in kernel.marks
    )


def located(kernel: Kernel, launched_at: Line) -> Kernel:
    """With short paths."""
    marks = (replace(m, line=shown_place(m.line or kernel.line, launched_at)) for m in kernel.marks)
    return replace(kernel, line=shown_place(kernel.line, launched_at), marks=tuple(marks))


def shown_place(place: str, launched_at: Line) -> str:
    """No one edits generated code, so the line that launches it stands in."""
    file, _, number = place.rpartition(":")
    return str(Line(file, int(number)) if file and is_users(file) else launched_at)


def triton_compiles(traces: Sequence[Trace]) -> TritonCompiles | None:
    """What a GPU would compile and tune over these calls, beyond once for each kernel."""
    launches = [each for trace in traces for each in _triton_launches(trace)]
    variants = collections.defaultdict(set)
    tunings = collections.defaultdict(set)
    for launch in launches:
        assert launch.builds
        if not launch.operator.startswith(
            kernels.INDUCTORS
        ):  # whose recompiles are counted as such
            variants[launch.operator].add(frozenset(launch.builds.values()))
            tunings[launch.operator].add(launch.tuning)
    if not variants:
        return None
    extra = [sum(len(own) - 1 for own in each.values()) for each in (variants, tunings)]
    name = max(variants, key=lambda name: len(variants[name]) + len(tunings[name]))
    line = next(each.site.line for each in launches if each.operator == name)
    count = len(_triton_launches(traces[0]))
    return TritonCompiles(count, extra[0], extra[1], f"{name}, launched at {line}")
