"""Measuring a callable in this process, on the virtual clock."""

from types import ModuleType

import torch
from virtual_machine import VirtualCpu

from pytest_devperf.measure.call import Call
from pytest_devperf.measure.callable_case import CallableCase
from pytest_devperf.measure.conditions import Conditions
from pytest_devperf.measure.options import CaseOptions
from pytest_devperf.measure.prepared import Request


class Log(ModuleType):
    """What every call met. A list would be put back between calls, and a module is left alone."""

    def __init__(self):
        super().__init__("log")
        self.all, self.timed, self.is_timing = [], [], False

    def add(self, value):
        self.all.append(value)
        if self.is_timing:
            self.timed.append(value)


def measure(fn, *args, setup=None, options=None, limit=None, max_memory=None, log=None, **kwargs):
    device, log = VirtualCpu(torch.device("cpu"), 1), log or Log()
    device.streams.timeout = 1
    conditions = Conditions(device, CaseOptions(**options or {}), max_memory=max_memory)
    case = CallableCase(Call(fn, args, kwargs, setup), conditions)
    with case.prepared(Request(call_limit=limit)) as prepared:
        log.is_timing = True
        case.blocks = [prepared.block() for _ in range(3)]
        log.is_timing = False
        case.drift = prepared.details().get("drift", "")
    case.description, case.flushes = prepared.description, device.flushes
    case.traffic = case.work.read_bytes / 1024, case.work.write_bytes / 1024
    case.cache, case.microseconds = (
        prepared.description.signature.cache,
        case.blocks[-1].seconds * 1e6,
    )
    return case
