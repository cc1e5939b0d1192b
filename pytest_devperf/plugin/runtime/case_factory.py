"""Making cases for this process's devices, under the run's settings."""

from typing import cast

import pytest
import torch

from ...calls.conditions import Conditions
from ...calls.options import CaseOptions
from ...cases.case import Case
from ...cases.operator_case import OperatorCase
from ...cases.ranked import RankedCase
from ...compat import pytest_internals
from ...devices.protocol import Device
from ...errors import InputError
from ...ops import Catalogue
from ...ops.operator import Operator
from ...ops.problem import Problem
from ...records.metrics import ThreadMetrics
from ...runner.settings import Settings
from .device_set import DeviceSet


class CaseFactory:
    """Devices go by their names."""

    def __init__(self, settings: Settings, devices: DeviceSet) -> None:
        self._settings = settings
        self._devices = devices
        self.guessed_sizes: list[str] = []  # the lines at which the current test has made any
        self.imported_threads: ThreadMetrics | None = None  # known after the collection

    def conditions(self, name: str, options: CaseOptions, joined: bool = False) -> Conditions:
        settings = self._settings
        device = self._devices.open(name)
        comm = None
        if joined and options.group > 1:
            membership = self._devices.join(name, options.group)
            device = cast(Device, membership.device)
            comm = membership.comm
        threads = torch.get_num_threads()
        return Conditions(
            device,
            options,
            threads,
            max_memory=settings.max_memory,
            comm=comm,
            own_threads=threads != settings.threads,
            max_time=options.max_time or settings.max_time,
            timeout=settings.timeout,
            target=settings.target,
            guessed_sizes=self.guessed_sizes.copy,
            repeating=pytest_internals.logs_uncaptured,
            imported_threads=self.imported_threads,
        )

    def on_ranks(self, case: Case, name: str, ranks: int) -> Case:
        if ranks == 1 or self._settings.is_virtual:
            return case
        device = self._devices.join(name, ranks).device
        return RankedCase(case, device, not self._settings.link_peak)

    def operator_case(
        self, name: str, operator: Operator, problem: Problem, options: CaseOptions
    ) -> Case:
        case = OperatorCase(operator, problem, self.conditions(name, options, joined=True))
        return self.on_ranks(case, name, options.group)


def catalogue_of(node: pytest.Item | pytest.Collector) -> Catalogue:
    """With the operators of the conftests that apply to this node."""
    added = node.ihook.pytest_devperf_operators(config=node.config)
    try:
        return Catalogue(operator for operators in added for operator in operators)
    except (InputError, TypeError) as error:
        raise InputError(f"pytest_devperf_operators must return Operators: {error}") from None
