"""Our reading on a GPU beside Triton's timers, with the profiler's kernel time as the truth."""

import itertools
import statistics
import sys
from functools import partial

import torch

from pytest_devperf.calls.call import Call
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.calls.prepared import Request
from pytest_devperf.cases.callable_case import CallableCase
from pytest_devperf.devices import open_device
from pytest_devperf.timing.peaks import memory_peak

from .hardware import SKIPPED


def _kernels():
    for power in (12, 20, 23, 26, 29):
        yield f"add of 2^{power}", torch.add, *torch.rand(2, 1 << power, device="cuda").unbind()
    for side in (512, 2048, 8192):
        pair = torch.randn(2, side, side, device="cuda", dtype=torch.bfloat16)
        yield f"gemm of {side}", torch.mm, *pair.unbind()


def _kernel_us(work):
    """The median time of the kernel that `work` launches most often."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    events = [event for event in profile.events() if event.device_type.name == "CUDA"]
    own = [e for e in events if any(word in e.name for word in ("add", "gemm", "nvjet"))]
    return statistics.median(event.device_time for event in own)


def _ours(device, fn, args):
    case = CallableCase(Call(fn, tuple(args)), Conditions(device, CaseOptions()))
    with case.prepared(Request(thorough=False)) as prepared:
        samples = [sample for _ in range(6) for sample in prepared.block().samples]
        return statistics.median(samples) * 1e6, _kernel_us(prepared.block)


def timers():
    """Each timer keeps the cache in its own state, so each is held against its own kernels."""
    from triton.testing import do_bench, do_bench_cudagraph

    device = open_device("cuda:0", 1)
    for name, fn, *args in _kernels():
        pairs = {"ours": _ours(device, fn, args)}
        for timer in (do_bench, do_bench_cudagraph):
            run = partial(timer, partial(fn, *args), rep=10, return_mode="median")
            pairs[timer.__name__] = run() * 1e3, _kernel_us(run)
        shown = (f"{key} {read:.2f} us for {true:.2f}" for key, (read, true) in pairs.items())
        yield f"{name}: {'; '.join(shown)}"


def limit():
    from triton.testing import do_bench

    rates = []
    for power in range(27, 34):
        source, target = torch.ones(2, 1 << power, dtype=torch.uint8, device="cuda")
        milliseconds = do_bench(partial(target.copy_, source), rep=20, return_mode="min")
        rates.append(2 * source.nbytes / milliseconds / 1e6)
    ours = memory_peak(open_device("cuda:0", 1)).gbps
    yield f"the limit is {ours:.0f} GB/s, {ours / max(rates):.3f} of torch's best copy"


if not torch.cuda.is_available():
    sys.exit(SKIPPED)
for line in itertools.chain(limit(), timers()):
    print(line, flush=True)
