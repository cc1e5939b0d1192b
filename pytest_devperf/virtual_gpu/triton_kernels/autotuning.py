"""An autotuner's winner is the configuration that is predicted fastest.

Only the front end of the compiler runs for all of them, which gives their work. They are then
compiled in the order of the best time that they could have, until no other could win.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from ...prediction.triton_kernels import triton_time
from ...records.trace import TritonCode
from ..model import target, time_model
from .compiling import Compilation
from .launches import KernelLaunch, code_of

_MOST_COMPILED = 3  # of those that fit
_NOTABLE_GAIN = 1.1  # a lesser one is within the prediction's error
_USUAL_WARPS = 4


def fastest(offers: Mapping[str, KernelLaunch]) -> str:
    """The name of the winner's configuration. It raises what tuning among them would."""
    if len(offers) == 1:
        return next(iter(offers))
    hopes = _hopes(offers)
    times: dict[str, float] = {}
    for name in sorted(hopes, key=lambda name: (hopes[name], _oddness(offers[name]))):
        best = min(times.values(), default=math.inf)
        if times and (len(times) == _MOST_COMPILED or hopes[name] * _NOTABLE_GAIN >= best):
            break
        compilation = offers[name].compilation
        if not _is_forgiven(compilation):
            times[name] = _time(offers[name], compilation, code_of(compilation))
    if not times:
        raise _refusal([offers[name].compilation for name in hopes or offers], len(offers))
    return min(times, key=times.__getitem__)


def _hopes(offers: Mapping[str, KernelLaunch]) -> dict[str, float]:
    """The time of each whose source compiles, if its machine code were as good as can be."""
    for offer in offers.values():
        offer.compilation.front_end.start()
    hopes = {}
    for name, offer in offers.items():
        compilation = offer.compilation
        if _is_forgiven(compilation.front_end):
            continue
        if offer.has_too_large_a_grid and not _is_forgiven(compilation):
            offer.require_runnable()
        threads = compilation.options.get("num_warps", _USUAL_WARPS) * target().warp_size
        resident = min(target().threads_per_multiprocessor // threads, 32)
        is_pipelined = compilation.options.get("num_stages", 1) > 1
        code = TritonCode(max(resident, 1), is_pipelined=is_pipelined)
        hopes[name] = round(_time(offer, compilation.front_end, code), 1)
    return hopes


def _time(offer: KernelLaunch, built: Compilation, code: TritonCode) -> float:
    work = offer.work(built, code)
    return triton_time(work, time_model()).us if work else math.inf


def _oddness(offer: KernelLaunch) -> float:
    """Among equals, one with too few warps is the likeliest to spill."""
    warps = offer.compilation.options.get("num_warps", _USUAL_WARPS)
    return abs(math.log2(warps / _USUAL_WARPS) - 0.25)


def _is_forgiven(compilation: Compilation) -> bool:
    """Whether it fails in a way that makes Triton go on to the next. Any other failure raises."""
    if not compilation.kernel.fault:
        return False
    if compilation.excess or compilation.is_forgivable:
        return True
    raise compilation.error()


def _refusal(faulty: list[Compilation], count: int) -> Exception:
    nearest = min(faulty, key=lambda each: each.excess[0] if each.excess else math.inf)
    fault = f"{nearest.kernel.fault}, and none of its {count} configurations does"
    return nearest.error(replace(nearest.kernel, fault=fault))


def winner_first(offers: Mapping[str, KernelLaunch], winner: str) -> dict[str, Compilation]:
    return {name: offers[name].compilation for name in (winner, *offers)}
