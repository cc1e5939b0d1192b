"""The limits of a run's devices: given in an option, or measured when a case first needs one."""

import contextlib
from collections.abc import Callable

from ...calls.global_state import threads_set
from ...records.measurement import CaseInfo, Measurement
from ...records.peaks import PeakBandwidth, PeakRate
from ...runner.settings import Settings
from ...timing.peaks import compute_limit, host_link_peak, memory_peak
from .device_set import DeviceSet

_MOST_MEASUREMENTS = 3  # of a peak that seems too low

_NEAR_PEAK = 0.97  # a case this close suggests that the machine was slow when the peak was taken


class DevicePeaks:
    """What counts as 100% for a case. Devices go by their names."""

    def __init__(
        self, settings: Settings, devices: DeviceSet, progress: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self._devices = devices
        self._progress = progress
        self._bandwidths: dict[tuple[str, str], PeakBandwidth] = {}  # by device and medium
        self._rates: dict[tuple[str, str], list[PeakRate | None]] = {}  # by device and dtype

    def bandwidth(self, name: str, description: CaseInfo) -> PeakBandwidth:
        medium = description.work.medium
        given = self._settings.given_peak(medium)
        if given:
            return given
        if medium == "link" and description.link:
            return description.link
        return self._measured(name, medium)

    def measure_ahead(self, name: str) -> None:
        """Before a test builds its model, so that the two never need memory at once."""
        if not self._settings.given_peak("memory"):
            with contextlib.suppress(RuntimeError):  # the case that needs the limit will report it
                self._measured(name, "memory")

    def _measured(self, name: str, medium: str) -> PeakBandwidth:
        if (name, medium) not in self._bandwidths:
            self._progress(f"measuring the {medium} of {name}")
            device = self._devices.open(name)
            measure = memory_peak if medium == "memory" else host_link_peak
            with threads_set(self._settings.threads), device.selected():
                self._bandwidths[name, medium] = measure(device)
            device.memory.release()
        return self._bandwidths[name, medium]

    def flop_rate(
        self, name: str, measurement: Measurement, stored: PeakRate | None
    ) -> PeakRate | None:
        """The baseline's rate stands, since measuring one takes as long as several cases."""
        flops = measurement.description.work.flops
        dtype = measurement.description.compute_dtype
        if not (flops and dtype):
            return None
        for rate in self._settings.peak.rates if self._settings.peak else ():
            if dtype.startswith(rate.dtype):
                return rate
        if stored and stored.dtype == dtype:
            return stored
        tries = self._rates.setdefault((name, dtype), [])
        best = _best(tries)
        tflops = flops / min(measurement.samples) / 1e12
        is_doubtful = best is not None and tflops > _NEAR_PEAK * best.tflops
        if not tries or (is_doubtful and len(tries) < _MOST_MEASUREMENTS):
            device = self._devices.open(name)
            with threads_set(self._settings.threads), device.selected():
                tries.append(compute_limit(device, dtype))
        return _best(tries)


def _best(rates: list[PeakRate | None]) -> PeakRate | None:
    return max(filter(None, rates), key=lambda rate: rate.tflops, default=None)
