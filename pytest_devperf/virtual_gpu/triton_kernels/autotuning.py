"""An autotuner's winner is the configuration that is predicted fastest.

Only the front end of the compiler runs for all of them, which gives their work. They are then
compiled in the order of the best time that they could have, until no other could win.
"""

import math
from collections.abc import Hashable, Mapping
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
    waiting = _compiling_ones(offers)
    tried = []
    times: dict[str, float] = {}
    spills: dict[Hashable, int] = {}
    while waiting and len(times) < _MOST_COMPILED:
        hopes = {name: _hope(offers[name], spills) for name in waiting}
        name = min(waiting, key=lambda name: (hopes[name], _oddness(offers[name])))
        if times and hopes[name] * _NOTABLE_GAIN >= min(times.values()):
            break
        waiting.remove(name)
        tried.append(name)
        compilation = offers[name].compilation
        if not _is_forgiven(compilation):
            times[name] = _time(offers[name], compilation, code_of(compilation))
            spills[_register_needs(offers[name])] = code_of(compilation).spill_bytes
    if not times:
        raise _refusal([offers[name].compilation for name in tried or offers], len(offers))
    return min(times, key=times.__getitem__)


def _compiling_ones(offers: Mapping[str, KernelLaunch]) -> list[str]:
    """Those whose source passes the front end."""
    for offer in offers.values():
        offer.compilation.front_end.start()
    names = []
    for name, offer in offers.items():
        if _is_forgiven(offer.compilation.front_end):
            continue
        if offer.has_too_large_a_grid and not _is_forgiven(offer.compilation):
            offer.require_runnable()
        names.append(name)
    return names


def _hope(offer: KernelLaunch, spills: Mapping[Hashable, int]) -> float:
    """Its time if its machine code is as good as can be. It spills as one with its needs has."""
    compilation = offer.compilation
    threads = _warps(offer) * target().warp_size
    resident = min(target().threads_per_multiprocessor // threads, 32)
    code = TritonCode(
        resident_programs=max(resident, 1),
        spill_bytes=spills.get(_register_needs(offer), 0),
        is_pipelined=compilation.options.get("num_stages", 1) > 1,
    )
    return round(_time(offer, compilation.front_end, code), 1)


def _register_needs(offer: KernelLaunch) -> Hashable:
    """Its warps, and the tile that they share. A kernel with no product has only its grid."""
    work = offer.work(offer.compilation.front_end, TritonCode(1))
    return _warps(offer), work and (work.tile, work.programs)


def _time(offer: KernelLaunch, built: Compilation, code: TritonCode) -> float:
    work = offer.work(built, code)
    return triton_time(work, time_model()).us if work else math.inf


def _warps(offer: KernelLaunch) -> int:
    return int(offer.compilation.options.get("num_warps", _USUAL_WARPS))


def _oddness(offer: KernelLaunch) -> float:
    """Among equals, one with too few warps is the likeliest to spill."""
    return abs(math.log2(_warps(offer) / _USUAL_WARPS) - 0.25)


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
