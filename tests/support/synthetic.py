"""Measurements from a made-up machine with two parts, whose noise the test chooses."""

import dataclasses
import math
import random

from pytest_devperf.records.finding import Criteria, Finding
from pytest_devperf.records.measurement import CaseInfo, Measurement, Signature
from pytest_devperf.records.origin import Origin
from pytest_devperf.records.packing import PackedReadings
from pytest_devperf.records.peaks import PeakBandwidth
from pytest_devperf.records.readings import Block
from pytest_devperf.records.result import Result
from pytest_devperf.records.row import Work
from pytest_devperf.records.run import Run
from pytest_devperf.stats.fitting import fit_baseline

DESCRIPTION = CaseInfo(
    Work("kernel", "float32", ((256, 1024),), 1 << 20, 1 << 20),
    Signature("", "[256, 1024]", "float32", "cold"),
    software={"numpy": "2.0"},
    probe_versions=("numpy",),
    first_call_seconds=0.1,
    call_seconds=1e-3,
    batch_calls=1,
)


def reading(
    rng, slowdown=1.0, weights=(0.7, 0.3), busy=0.3, process_sd=0.02, block_sd=0.02, blocks=8
):
    """`busy` is the share of blocks in which a sibling thread slows the core by 70%."""
    offset, result = rng.gauss(0, process_sd), []
    for _ in range(blocks):
        core = math.log(1.7) * (rng.random() < busy) + rng.gauss(0, 0.01)
        memory = rng.gauss(0, 0.08)
        time = offset + weights[0] * core + weights[1] * memory + rng.gauss(0, block_sd)
        probes = {"dispatch": 2e-5 * math.exp(core), "memory": 5e-5 * math.exp(memory)}
        result.append(Block((1e-3 * slowdown * math.exp(time),), probes, 0.03))
    return tuple(result)


def baseline(rng, processes=5, **machine):
    readings = PackedReadings(reading(rng, **machine) for _ in range(processes))
    return fit_baseline(Measurement(DESCRIPTION, readings), PeakBandwidth(10, "--devperf-peak"))


def result(
    name,
    slowdown=1.0,
    processes=1,
    work=DESCRIPTION.work,
    verdict="new",
    reason="it has no baseline on this device class",
    change_pct=None,
    **fields,
):
    """Of a steady case. The name and the slowdown seed what little noise there is."""
    rng = random.Random(f"{name} {slowdown}")
    readings = PackedReadings(
        reading(rng, slowdown, busy=0, process_sd=0.004, block_sd=0.004) for _ in range(processes)
    )
    figures = {} if change_pct is None else {"change_pct": change_pct}
    defaults = {
        "findings": (Finding("time", verdict, reason, figures),),
        "measurement": Measurement(dataclasses.replace(DESCRIPTION, work=work), readings),
        "limit": PeakBandwidth(10, "--devperf-peak"),
        "criteria": Criteria(10.0),
        "recordable": True,
    }
    origin = Origin(name, None, "cpu", "cpu-made-up-1t", "CPU", "Made up", (name,))
    return Result(name, origin, work, **(defaults | fields))


def run(*results, day=1, **environment):
    known = {"device_class": "cpu-made-up-1t", "device": "Made up", "torch": "2.13.0"}
    return Run(f"2026-01-{day:02}T12:00:00+00:00", known | environment, results)
