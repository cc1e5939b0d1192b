"""One published time, with the events that the model prices for it."""

import zlib
from typing import NamedTuple

from pytest_devperf.prediction.kernels import kernel_time
from pytest_devperf.prediction.links import transfer_time
from pytest_devperf.records.trace import CallSite, Line, Transfer

SITE = CallSite(0, Line("", 0))


class Sample(NamedTuple):
    name: str  # those with one name are all fitted, or all kept out
    real_us: float
    events: list  # each with how often it happens
    host_us: float = 0

    @property
    def is_kept_out(self):
        return zlib.crc32(self.name.encode()) % 3 == 0

    def predicted_us(self, model):
        device = sum(count * _time(event, model) for event, count in self.events)
        return max(device, self.host_us)


def _time(event, model):
    if isinstance(event, Transfer):
        return transfer_time(event, model)
    return kernel_time(event, model).us
