"""A case as the checks see it, between its warm-up and its sampling."""

import contextlib
import functools
from collections.abc import Callable

from ..calls.compiled import compile_observation
from ..calls.frames import Frame, frames_of, variables_read
from ..calls.prepared import Request
from ..checks import CHECKS
from ..compat.torch_internals import compile_stance, compile_wrappers, compiled_versions
from ..dry.counting import Counted
from ..errors import as_repeat
from ..gc_pause import gc_paused
from ..records.fingerprint import Facts, Fingerprint, agreed, differences
from ..records.kernels import Kernel
from ..records.observation import OBSTACLE, Observation, Observations
from ..stats import parameters as params
from ..timing.first_call import FirstCall
from ..timing.rotation import Rotation
from ..timing.sampler import Sampler
from ..timing.trace import Traced, trace_call
from .background import Background
from .call_counts import CallCounts
from .code_facts import code_facts, count_facts
from .environment import binary_facts, environment_facts
from .hidden_state import HiddenState
from .kernels import kernels_of
from .long_run import LongRun
from .running_state import RunningState
from .syncs import reported_waits, sync_observation


class Subject:
    """Each instrument is set up when a check first asks for it."""

    def __init__(
        self,
        first: FirstCall,
        rotation: Rotation,
        sampler: Sampler,
        request: Request,
        traced: Traced | None,
        counts: CallCounts,
        is_builtin_operator: bool,
    ) -> None:
        """`traced` is a call that was traced already. torch's own operators keep no state."""
        self.conditions = first.conditions
        self.is_builtin_operator = is_builtin_operator
        self.expected = request.expected
        self._checks = request.checks
        self._winners = request.winners
        self._first = first
        self._rotation = rotation
        self._sampler = sampler
        self._traced = traced
        self._counts = counts
        self._more_counted: list[Counted] = []
        self._wants_long_look = request.long_look
        self._known_code = request.known_code
        self._background = Background()
        self._running = contextlib.ExitStack()

    def observations(self) -> Observations:
        found = {}
        with as_repeat(), self._running:
            for check in CHECKS:
                seen = check.observe(self) if check.name in self._checks else None
                if seen:
                    found[check.name] = seen
        if self._background.outlasts and not self.conditions.comm:
            self._sampler.before = self._background.settle  # or their work would pile up
        return found

    @functools.cached_property
    def long_run(self) -> LongRun:
        """Its state runs on until a check asks for a call from the restored state."""
        looks_long = self._looks_long
        hidden = self._hidden
        state = RunningState(self._first, self._rotation)
        run = LongRun(self._first, self._rotation, self._sampler, state, hidden, self._background)
        # Compiling for other state would change the code that is timed afterwards.
        self._running.enter_context(compile_stance("fail_on_recompile"))
        self._running.enter_context(gc_paused())
        if self.conditions.on_any_rank(state.places):
            self._running.enter_context(self._first.state.later_changes_undone())
            state.choose()
        run.begin(looks_long)
        return run

    @property
    def _looks_long(self) -> bool:
        """For rare costs: if the baseline has one, or if the code is not the baseline's."""
        if "mean" not in self._checks:
            return False
        has_rare_cost = self.expected.get("mean", {}).get("ratio", 1) != 1
        has_other_code = self._known_code and differences(self._known_code, self._code_facts)
        return self.conditions.on_any_rank(self._wants_long_look or has_rare_cost or has_other_code)

    def launch_figures(self) -> dict[str, float]:
        self._running.close()
        return self._sampler.launch_figures()

    def one_call(self) -> Callable[[], None]:
        """Make ready for a call from the restored state, and return the function that makes it."""
        self._running.close()
        return self._rotation.one_call()

    @functools.cached_property
    def looks(self) -> int:
        """How many calls an exact count must be taken from, if any one may be a rare one."""
        if self.is_builtin_operator or self.conditions.target:
            return 1
        hidden = self._hidden
        if "long_run" not in vars(self):
            self.one_call()()
        return params.TRIES if self.conditions.on_any_rank(hidden.changed()) else 1

    def traced_calls(self) -> list[Traced]:
        calls = [self._traced] if self._traced else []
        with_heap = not self.is_builtin_operator
        while len(calls) < self.looks:
            calls.append(trace_call(self.one_call(), self.conditions.device, with_heap))
        return calls

    def waits(self) -> Observation:
        """Where one call makes the host wait for the device."""
        if self.conditions.device.device.type == "cuda" and not self.conditions.is_virtual:
            seen = [reported_waits(self.one_call()) for _ in range(self.looks)]
            return sync_observation(min(seen, key=len))
        counted = self.counted()
        if not counted:
            return Observation({}, {OBSTACLE: self._counts.obstacle})
        return sync_observation(min((each.waits for each in counted), key=len))

    def counted(self) -> list[Counted]:
        """One call, or a few where hidden state moves on, since any one may be a rare one."""
        self._running.close()
        first = self._counts.counted
        while first and len(self._more_counted) < self.looks - 1:
            self._more_counted.append(self._counts.seeded(0) or first)
        return [first, *self._more_counted] if first else []

    @property
    def following(self) -> Counted | None:
        """On a target: the call after the first, if it may do something else."""
        return self._counts.following

    def at_its_peak(self) -> Counted | None:
        self._running.close()
        return self._counts.highest

    @property
    def unreached_bytes(self) -> int:
        """What a virtual GPU holds beside all that the call can reach."""
        return self._first.unreached_bytes

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        calls = [*self.counted()[:1], self.following]
        launches = max((call.launches for call in calls if call), key=len, default=[])
        return kernels_of(launches, self._winners)

    @property
    def obstacle_to_counting(self) -> str:
        return self._counts.obstacle

    def random_draws(self) -> list[Counted]:
        """Many calls if random numbers decide how much a call does, and otherwise none."""
        self._running.close()
        return self._counts.draws

    def fingerprint(self) -> Fingerprint:
        with as_repeat():
            code = self._code_facts
            counted = self._counts.counted
        return Fingerprint(
            code=code + count_facts(counted) if counted else code,
            binaries=binary_facts(),
            environment=environment_facts(variables_read(self._frames)),
        )

    @functools.cached_property
    def _code_facts(self) -> Facts:
        """There are none if the call can't be watched."""
        frames = self._uncompiled_frames() if self._may_run_compiled_code else self._frames
        facts = code_facts(frames) if frames else ()
        if self.conditions.on_any_rank(len(facts) > 1):  # a number that moves on is no setting
            return agreed(facts, code_facts(self._uncompiled_frames()))
        return facts

    @property
    def _may_run_compiled_code(self) -> bool:
        on_cpu = self.conditions.device.device.type == "cpu"
        return on_cpu and self.conditions.on_any_rank(compiled_versions())

    def _uncompiled_frames(self) -> list[Frame]:
        """Compiled code never enters the functions that it was made from."""
        work = self.one_call()
        if not self._may_run_compiled_code:
            return frames_of(work)
        with contextlib.suppress(Exception), compile_stance("force_eager"):
            return frames_of(work)
        return []

    def compiled_code(self) -> Observation | None:
        """What torch.compile has made of the call. Under another profiler that can't be seen."""
        if not compile_wrappers():  # nothing has even imported torch's compiler
            return Observation({"graphs": 0})
        if self.conditions.target and not self.counted()[0].runs_compiled_code:
            return Observation({"graphs": 0})
        if not compiled_versions():
            return compile_observation(self._frames, "")
        guard = self.long_run.state.unstable_guard
        if not self._frames:
            return None
        return compile_observation(self._frames, guard)

    @functools.cached_property
    def _frames(self) -> list[Frame]:
        frames = frames_of(self.one_call())
        self.conditions.device.synchronize()
        return frames

    @functools.cached_property
    def _hidden(self) -> HiddenState:
        return HiddenState(self._frames)
