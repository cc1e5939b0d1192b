"""Profiling a case: for its breakdown, and for a trace file with the modules' names."""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ...calls.frames import paths_of
from ...compat.torch_internals import profiler_is_running, quick_range, timeline
from ...devices.protocol import Device
from ...devices.ranks.gloo import let_collectives_end
from ...gc_pause import gc_paused
from ...records.breakdown import Breakdown, Place
from ...stats.spread import MEDIAN_SE, median_and_sd
from ...units import significant
from .profiler import quietly
from .steps import ProfileStep, Steps
from .timeline import CALL, Seconds, seconds_by_call

OneCall = Callable[[], Callable[[], object]]  # makes a call ready, and returns it

_SECONDS = 0.4  # only a failure or an update pays them
_MOST_CALLS = 9  # more hardly sharpen the shares
_LEAST_CALLS = 3  # whose median ignores one outlier
_LONG_CALL_SECONDS = 2.0  # an interruption hardly moves so long a call
_STEPS_AT_MOST = 40_000  # reading a longer profile would outlast the calls
_SMALLEST_SHARE = 1e-5  # below the timer's resolution


def breakdown_of(one_call: OneCall, device: Device, call_seconds: float) -> Breakdown:
    """It is empty while another profiler or a tracer is on, and for a call of too many steps."""
    if profiler_is_running() or sys.gettrace():
        return ()
    steps = _rehearsed(one_call, Steps())
    if not device.least(steps.complete):
        return ()
    calls = min(_SECONDS / call_seconds, _STEPS_AT_MOST / (len(steps.taken) + 1), _MOST_CALLS)
    least = 1 if call_seconds > _LONG_CALL_SECONDS else _LEAST_CALLS
    steps.taken.clear()
    kind = device.device.type
    on_device: Any = {"use_device": kind, "use_kineto": True} if device.profiler_activity else {}
    with quietly(), gc_paused():
        with torch.autograd.profiler.profile(record_shapes=True, **on_device) as profile:
            for _ in range(max(int(device.least(calls)), least)):
                with steps.followed():  # a backward pass has its forward in the preparation
                    work = one_call()
                    with quick_range(CALL):
                        work()
                device.synchronize()
            let_collectives_end()
        events = timeline(profile)
    if not steps.complete:
        return ()
    taken = [ProfileStep(*each) for each in steps.taken]
    paths = paths_of(steps.modules.values())
    host, kernels = seconds_by_call(events, taken, paths)
    device_bound = min(sum(each.values()) for each in kernels) > call_seconds / 2
    return _places(kernels if device_bound else host)


def _rehearsed(one_call: OneCall, steps: Steps) -> Steps:
    """The first call shows whose code runs, and the second its steps and modules."""
    for _ in range(2):
        steps.taken.clear()
        with steps.followed():
            one_call()()
    return steps


def _places(calls: Sequence[Seconds]) -> Breakdown:
    """Each place's median share, so that an interruption of one call doesn't count."""
    keys = list(dict.fromkeys(key for call in calls for key in call))
    seconds = np.array([[call.get(key, 0) for call in calls] for key in keys])
    typical = np.median(seconds, axis=1, keepdims=True)
    # The machine's speed in each call, by the places that take the time.
    speeds = np.minimum(seconds, 2 * typical).sum(axis=0)
    medians, sds = (column.ravel() for column in median_and_sd(seconds / speeds, least_sd=0))
    shares = medians / medians.sum()
    errors = MEDIAN_SE * sds / medians.sum() / math.sqrt(len(calls))
    places = []
    for key, share, error in zip(keys, shares.tolist(), errors.tolist(), strict=True):
        if share >= _SMALLEST_SHARE:
            line, text = (str(key.line), key.line.text) if key.line else ("", "")
            places.append(Place(*key[:3], line, text, significant(share, 3), significant(error, 2)))
    return tuple(places)


def save_profile(device: Device, one_call: OneCall, path: str) -> None:
    paths = {} if sys.gettrace() else paths_of(_rehearsed(one_call, Steps({})).modules.values())
    activities = {torch.profiler.ProfilerActivity.CPU, device.profiler_activity} - {None}
    options = {"record_shapes": True, "profile_memory": True}
    work = one_call()
    with quietly():
        with torch.profiler.profile(activities=activities, **options) as profile:  # type: ignore[arg-type]
            with Steps(paths).followed() if paths else contextlib.nullcontext():
                work()
            device.synchronize()
            let_collectives_end()
        profile.export_chrome_trace(path)
