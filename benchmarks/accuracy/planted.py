"""The code under test: a kernel, slowed by a given loss without a change in its operators."""

import collections
import functools
import json
import os
import types
from time import perf_counter as clock  # by its own name it would ask for a long look at the mean

import dependency
import torch
from kernels import HELD_OUT, KERNELS, STREAMING
from losses import LOSSES
from models import MODELS

# Each case is [kernel, a number that tells repeats apart]. Its loss in percent is committed.
CASES = json.loads(os.environ["CASES"])
DEVICE = os.environ["DEVICE"]
RECORDED_SECONDS = json.loads(os.environ["RECORDED_SECONDS"])  # by kernel

BARE = "bare"  # in place of a loss: the kernel without the code that plants one
REWORDED = "reworded"  # likewise, but called by other code
TWICE = "twice"  # likewise, but each call makes two

_GPU_SCALE = 8
_SHORTEST_SPIN = 2e-6  # a shorter one would be mostly the clock's own cost, so they are saved up


class _Wrapped(torch.nn.Module):
    """Only for modules, so that their parameters are still found."""

    def __init__(self, module, forward):
        super().__init__()
        self.module, self.forward = module, forward


def _slowed_on_host(fn, extra):
    own = types.ModuleType("own")  # a closure's variables would be put back before each call
    own.owed = own.last = 0.0
    own.results = collections.deque(maxlen=2)  # freeing a large one takes time, which must count

    def slowed(*args):
        start = clock()
        own.results.append(result := fn(*args))
        now = clock()
        # In a loop of short calls, the time between them is a good part of what is measured.
        owed = own.owed + extra * (now - (own.last if start - own.last < _SHORTEST_SPIN else start))
        if owed > _SHORTEST_SPIN:
            end = now + owed
            while (now := clock()) < end:
                pass
            owed = max(end - now, -_SHORTEST_SPIN)  # an interruption pays for no later call
        own.owed, own.last = owed, now
        return result

    return slowed


def _bare(fn):
    def call(*args):
        return fn(*args)

    return call


def _reworded(fn):
    def call(*args):
        result = fn(*args)
        return result  # noqa: RET504

    return call


def _twice(fn):
    def call(*args):
        fn(*args)
        return fn(*args)

    return call


_UNPLANTED = {BARE: _bare, REWORDED: _reworded, TWICE: _twice}


def _slowed_on_gpu(fn, seconds, wait):
    """Unchanged code launches the spin kernel too, for no cycles."""
    cycles = round(seconds * _cycles_per_second())

    def slowed(*args):
        result = fn(*args)
        torch.cuda._sleep(cycles)
        if wait:
            torch.cuda.synchronize()
        return result

    return slowed


@functools.cache
def _cycles_per_second(cycles=1 << 24):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for event in (start, end):
        torch.cuda._sleep(cycles)
        event.record()
    end.synchronize()
    return cycles / start.elapsed_time(end) * 1e3


def build(kernel, repeat, wait):
    """With `wait`, a call lasts until the device is done, as a timer on the host needs."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        builder = (KERNELS | HELD_OUT | STREAMING | MODELS)[kernel]
        fn, *args = builder(1 if DEVICE == "cpu" else _GPU_SCALE)
    loss = dependency.LOSS or LOSSES[f"{kernel}-{repeat}"]
    extra = 0.0 if loss in _UNPLANTED else loss / (100 - loss)
    if loss in _UNPLANTED:
        slowed = _UNPLANTED[loss](fn)
    elif DEVICE == "cpu":
        slowed = _slowed_on_host(fn, extra)
    else:
        slowed = _slowed_on_gpu(fn, extra and extra * RECORDED_SECONDS[kernel], wait)
    return _Wrapped(fn, slowed) if isinstance(fn, torch.nn.Module) else slowed, *args
