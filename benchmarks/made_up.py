"""Results of the size that real ones have, for benchmarks that leave the measuring out."""

import random

from pytest_devperf.records.finding import Criteria, Finding
from pytest_devperf.records.measurement import CallSummary, CaseInfo, Measurement, Signature
from pytest_devperf.records.origin import Origin
from pytest_devperf.records.packing import PackedReadings
from pytest_devperf.records.peaks import PeakBandwidth
from pytest_devperf.records.readings import Block
from pytest_devperf.records.result import Result
from pytest_devperf.records.run import Run

DEVICE_CLASS = "cpu-made-up-1t"
PROBES = "cache", "clock", "dispatch", "latency", "matmul", "memory", "paging", "write"
SOFTWARE = {"torch": "2.13.0+cpu", "python": "3.11", "numpy": "2.4.6", "matmul": "highest"}
RANDOM = random.Random(0)
NOISE = [RANDOM.lognormvariate(0, 0.03) for _ in range(1000)]
PROBE_TIMES = [round(4e-5 * noise, 8) for noise in NOISE]


def readings(seconds, processes):
    """Six blocks of five samples from each, as an update takes."""
    times = [float(f"{seconds * noise:.5g}") for noise in RANDOM.choices(NOISE, k=20)]

    def block():
        probes = dict(zip(PROBES, RANDOM.choices(PROBE_TIMES, k=8), strict=True))
        return Block(tuple(RANDOM.choices(times, k=5)), probes, 0.0312)

    return [tuple(block() for _ in range(6)) for _ in range(processes)]


def result(name, work, baseline=None, slowdown=1.0):
    seconds = slowdown * (work.total_bytes / 1e10 + 2e-6)
    signature = Signature(work.operator, str(list(work.shapes)), work.dtype, "cold")
    trace = CallSummary({f"aten::{work.operator}": 1}, work.write_bytes, work.write_bytes)
    description = CaseInfo(work, signature, SOFTWARE, ("numpy",), 0.1, seconds, 1, trace)
    selector = "--devperf-workload=workloads", "-k", name
    drop = round(RANDOM.uniform(0, 5), 2)
    reason = f"utilization fell {drop:.1f}%, within the tolerance of 10%"
    figures = {"time_ratio": 100 / (100 - drop), "change_pct": -drop, "detectable_pct": 10.0}
    return Result(
        f"workloads/{work.operator}.json::{name}",
        Origin(f"workload::{name}", None, "cpu", DEVICE_CLASS, "CPU", "Made up", selector),
        work,
        (Finding("time", "pass" if baseline else "new", reason, figures),),
        Criteria(10.0),
        measurement=Measurement(description, PackedReadings(readings(seconds, 1))),
        limit=PeakBandwidth(20, "measured (triad)"),
        baseline=baseline,
        recordable=True,
    )


def run(results):
    environment = {"device_class": DEVICE_CLASS, "device": "Made up", **SOFTWARE}
    return Run("2026-01-01T00:00:00+00:00", environment, tuple(results))
