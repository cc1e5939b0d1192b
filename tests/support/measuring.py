"""Measuring a callable in this process. `measure` uses the virtual clock."""

from types import ModuleType

import torch
from virtual_machine import VirtualCpu

from pytest_devperf.calls.call import Call
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.calls.prepared import Request
from pytest_devperf.cases.callable_case import CallableCase
from pytest_devperf.verdicts.checks.selection import selected

DEFAULT_CHECKS = selected(on_accelerator=False)


class Log(ModuleType):
    """What every call met. A list would be put back between calls, and a module is left alone."""

    def __init__(self):
        super().__init__("log")
        self.all, self.timed, self.is_timing = [], [], False

    def add(self, value):
        self.all.append(value)
        if self.is_timing:
            self.timed.append(value)


def measure(fn, *args, **kwargs):
    device = VirtualCpu(torch.device("cpu"), 1)
    device.streams.timeout = 1
    case = measure_on(device, fn, *args, **kwargs)
    case.flushes = device.flushes
    return case


def measure_on(
    device,
    fn,
    *args,
    setup=None,
    options=None,
    limit=None,
    max_memory=None,
    log=None,
    checks=DEFAULT_CHECKS,
    **kwargs,
):
    log = log or Log()
    max_time = (options or {}).get("max_time", 0.02)  # a log leaks, and would prolong the long run
    conditions = Conditions(
        device, CaseOptions(**options or {}), max_memory=max_memory, max_time=max_time
    )
    case = CallableCase(Call(fn, args, kwargs, setup), conditions)
    with case.prepared(Request(call_limit=limit, checks=checks)) as prepared:
        log.is_timing = True
        case.blocks = [prepared.block() for _ in range(3)]
        log.is_timing = False
        case.drift = prepared.details().get("drift", "")
    case.description = prepared.description
    case.traffic = case.work.read_bytes / 1024, case.work.write_bytes / 1024
    case.cache, case.microseconds = (
        prepared.description.signature.cache,
        case.blocks[-1].seconds * 1e6,
    )
    return case
