"""Taking the observations that a case's checks need, between its warm-up and its sampling."""

import math

from ...gc_pause import gc_paused
from ...records.observation import Figures, Observation, Observations
from ...stats import parameters as params
from ...torch_compat import compile_stance, compiled_versions
from ..first_call import FirstCall, as_repeat
from ..prepared import Request
from ..rotation import Rotation
from ..sampler import Sampler
from ..trace import Traced, trace_call
from .background import Background
from .compiled import compile_observation
from .frames import frames_of
from .long_run import LongRun
from .state import FreeState, HiddenState
from .syncs import sync_observation

_MOST_EVENTS = 50_000
_LOOKS = 3  # at a call whose unrestored state moves on, since any one call may be a rare one
# torch's own operators keep no state, so this much is known without further calls.
_OF_TORCH = {"mean": {"ratio": 1.0}, "leak": {"bytes": 0.0}, "compile": {"graphs": 0.0}}


def observe(
    first: FirstCall,
    rotation: Rotation,
    sampler: Sampler,
    request: Request,
    traced: Traced | None,
    is_torchs: bool,
) -> Observations:
    """`traced` is a call that was traced already."""
    checks, device = request.checks, first.conditions.device
    with as_repeat():
        if is_torchs:
            found, looks = {n: Observation(f) for n, f in _OF_TORCH.items() if n in checks}, 1
        else:
            found, looks = _of_python(first, rotation, sampler, request)
        if "memory" in checks:
            calls = [traced] if traced else []
            while len(calls) < looks:
                calls.append(trace_call(rotation.one_call(), device, with_heap=not is_torchs))
            if peaks := [call.trace.peak_bytes for call in calls if call.trace]:
                heap = min(call.heap_bytes for call in calls)
                figures: Figures = {"peak_bytes": min(peaks), "heap_bytes": heap}
                found["memory"] = Observation(figures, varies=heap > params.HEAP_SLACK_BYTES)
        if "syncs" in checks:
            seen = [sync_observation(rotation.one_call(), device) for _ in range(looks)]
            found["syncs"] = min(seen, key=lambda each: each.figures.get("count", math.inf))
        if "launch" in checks and (launch := sampler.launch_figures()):
            found["launch"] = Observation(launch, varies=True)
    if "threads" in checks and first.conditions.imported_threads:
        found["threads"] = first.conditions.imported_threads
    return found


def _of_python(
    first: FirstCall, rotation: Rotation, sampler: Sampler, request: Request
) -> tuple[Observations, int]:
    """Also returns how many calls the other checks must look at."""
    checks, conditions = set(request.checks), first.conditions
    if not checks - {"launch", "first_call", "threads"}:
        return {}, 1
    if conditions.options.graph:  # a replay runs no Python, so all are alike
        checks -= {"mean"}
    found: Observations = {}
    background, guard = Background(), ""
    frames = frames_of(rotation.one_call(), math.inf if compiled_versions() else _MOST_EVENTS)
    conditions.device.synchronize()
    hidden = HiddenState(frames)
    if checks & {"mean", "leak"} or ("compile" in checks and compiled_versions()):
        # Compiling for other state would change the code that is timed afterwards.
        free = FreeState(first, rotation)
        with compile_stance("fail_on_recompile"), gc_paused(), free.released():
            run = LongRun(first, rotation, sampler, free, hidden, background)
            found = run.observe(checks, request.may_leak)
        guard = free.unstable_guard
        if background.outlasts and not conditions.comm:
            sampler.before = background.settle  # or the work that calls leave would pile up
    else:
        rotation.one_call()()
    if "compile" in checks and (frames or not compiled_versions()):
        found["compile"] = compile_observation(frames, conditions.compile_history, guard)
    return found, _LOOKS if conditions.on_any_rank(hidden.changed()) else 1
