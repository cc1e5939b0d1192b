"""Taking the metrics of the checks beside the time, in a timed run."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

from ..calls.compiled import compile_metrics
from ..calls.first_call import FirstCall
from ..calls.frames import Frame, frames_of, variables_read
from ..calls.prepared import Kind, Request
from ..compat.torch_internals import compile_stance, compile_wrappers, compiled_versions
from ..counting import metrics
from ..counting.description import with_counts, with_kernels
from ..counting.kernels import kernel_metrics, kernels_of
from ..counting.repeats import CountedCall, CountedRepeats
from ..errors import as_repeat
from ..gc_pause import gc_paused
from ..records.fingerprint import Facts, Fingerprint, agreed, differences
from ..records.kernels import Kernel
from ..records.measurement import CallSummary, CaseInfo
from ..records.metrics import (
    CommMetrics,
    CompileMetrics,
    HostTime,
    KernelMetrics,
    LeakMetrics,
    MeanMetrics,
    MemoryMetrics,
    Metrics,
    Observations,
    SyncMetrics,
    ThreadMetrics,
    WorkMetrics,
)
from ..stats import parameters as params
from .fingerprint.code import code_facts, count_facts
from .fingerprint.environment import binary_facts, environment_facts
from .long_runs.background import Background
from .long_runs.hidden_state import HiddenState
from .long_runs.leaks import leak_metrics
from .long_runs.long_run import LongRun
from .long_runs.rare_costs import mean_metrics
from .long_runs.running_state import RunningState
from .profiles.profiler import ProfiledCall, profile_call
from .reported_waits import reported_waits
from .rotation import Rotation
from .sampler import Sampler

_CALLS_AMONG_RARE_ONES = 3  # of so many calls in a row, one is a usual one


class Observer:
    """Each instrument is set up when a selected check first needs it."""

    def __init__(
        self, first: FirstCall, rotation: Rotation, sampler: Sampler, request: Request, kind: Kind
    ) -> None:
        self._first = first
        self._conditions = first.conditions
        self._rotation = rotation
        self._sampler = sampler
        self._request = request
        self._kind = kind
        self._is_builtin = kind == "torch"  # torch's own operators neither compile nor keep state
        self._repeats = CountedRepeats(first, rotation.one_call)
        self._profiled: list[ProfiledCall] = []
        self._background = Background()
        self._running = contextlib.ExitStack()  # open while the long run's state runs on
        self._obstacles: dict[str, str] = {}
        self._varying: list[str] = []

    def summarize(self, work: Callable[[], object]) -> CallSummary | None:
        """Profile a call. The first one is kept, and also has the peak in Python's heap."""
        with_heap = "memory" in self._request.checks and not (self._profiled or self._is_builtin)
        profiled = profile_call(work, self._conditions.device, with_heap)
        self._profiled = self._profiled or [profiled]
        return profiled.summary

    def described(self, known: CaseInfo) -> CaseInfo:
        request = self._request
        summary = self._profiled[0].summary if self._profiled else None
        case = replace(known, trace=summary, observations=self._observations())
        if request.fingerprint:
            case = replace(case, fingerprint=self._fingerprint())
        counted = self._repeats.first if request.thorough else None
        if not counted:
            return case
        case = replace(case, memory=counted.memory.use)
        case = with_counts(case, self._first, counted, self._kind)
        return with_kernels(case, self._kernels) if "kernel" in request.checks else case

    def _observations(self) -> Observations:
        # Those that share the long run come first, and together.
        instruments = {
            "mean": self._mean,
            "leak": self._leak,
            "compile": self._compile,
            "work": self._work,
            "comm": self._comm,
            "kernel": self._kernel,
            "memory": self._memory,
            "threads": self._threads,
            "syncs": self._syncs,
            "launch": self._launch,
        }
        checks = self._request.checks
        with as_repeat(), self._running:
            taken = {name: take() for name, take in instruments.items() if name in checks}
        if self._background.outlasts and not self._conditions.comm:
            self._sampler.before = self._background.settle  # or their work would pile up
        return Observations(replace(Metrics(), **taken), self._obstacles, tuple(self._varying))  # type: ignore[arg-type]

    def _mean(self) -> MeanMetrics | None:
        if self._is_builtin:
            return MeanMetrics(ratio=1.0, settled=1.0)
        if self._conditions.options.graph:  # a replay runs no Python, so all are alike
            return None
        run = self._long_run
        mean = mean_metrics(run, self._conditions, self._request.expected.mean)
        if mean.ratio != 1 or mean.settled != 1 or "random" in run.changed:
            self._varying.append("mean")
        return mean

    def _leak(self) -> LeakMetrics:
        if self._is_builtin:
            return LeakMetrics(bytes=0.0)
        leak = leak_metrics(self._long_run, self._conditions, self._request.expected.leak)
        if leak.bytes:
            self._varying.append("leak")
        return leak

    def _compile(self) -> CompileMetrics | None:
        """Under another profiler the compiled code can't be seen."""
        if self._is_builtin or not compile_wrappers():  # nothing has even imported the compiler
            return CompileMetrics(graphs=0)
        if not compiled_versions():
            return compile_metrics(self._frames, unstable="")
        guard = self._long_run.state.unstable_guard
        return compile_metrics(self._frames, guard) if self._frames else None

    def _work(self) -> WorkMetrics | None:
        if not self._counted:
            self._obstacles["work"] = self._repeats.obstacle
            return None
        cheapest = min((call.counts for call in self._counted), key=lambda each: each.cost_us)
        return metrics.work_metrics(cheapest, self._draws())

    def _comm(self) -> CommMetrics | None:
        if not self._counted:
            return None
        comm = metrics.comm_metrics(self._counted[0].trace)
        return comm if comm.calls or self._conditions.comm or self._request.expected.comm else None

    def _kernel(self) -> KernelMetrics | None:
        if self._conditions.device.device.type != "cuda":
            return None
        return kernel_metrics(self._kernels, self._request.expected)

    def _memory(self) -> MemoryMetrics | None:
        calls = list(self._profiled)
        while len(calls) < self._calls_needed:
            with_heap = not self._is_builtin
            calls.append(profile_call(self._one_call(), self._conditions.device, with_heap))
        peaks = [call.summary.peak_bytes for call in calls if call.summary]
        if not peaks:
            return None
        heap = min(call.heap_bytes for call in calls)
        expected = self._request.expected.memory
        if heap > params.HEAP_SLACK_BYTES or (expected and expected.spread):
            self._varying.append("memory")
        self._running.close()
        use = self._repeats.first.memory.use if self._repeats.first else None
        return metrics.with_holdings(MemoryMetrics(min(peaks), heap), use, self._draws())

    def _threads(self) -> ThreadMetrics | None:
        threads = self._conditions.imported_threads
        if threads and threads.count < threads.cores:
            self._varying.append("threads")
        return threads

    def _syncs(self) -> SyncMetrics | None:
        if self._conditions.device.device.type == "cuda":
            seen = [reported_waits(self._one_call()) for _ in range(self._calls_needed)]
        else:
            seen = [metrics.waits_in(call.trace) for call in self._counted]
        if not seen:
            self._obstacles["syncs"] = self._repeats.obstacle
            return None
        return metrics.sync_metrics(min(seen, key=len))

    def _launch(self) -> HostTime | None:
        self._running.close()
        launch = self._sampler.launch_time()
        if launch:
            self._varying.append("launch")
        return launch

    def _one_call(self) -> Callable[[], None]:
        """Make ready for a call from the restored state, and return the function that makes it."""
        self._running.close()
        return self._rotation.one_call()

    @functools.cached_property
    def _long_run(self) -> LongRun:
        """Its state runs on until a check asks for a call from the restored state."""
        is_extended = self._needs_an_extended_run()
        hidden = self._hidden
        state = RunningState(self._first, self._rotation)
        run = LongRun(self._first, self._rotation, self._sampler, state, hidden, self._background)
        # Compiling for other state would change the code that is timed afterwards.
        self._running.enter_context(compile_stance("fail_on_recompile"))
        self._running.enter_context(gc_paused())
        if self._conditions.on_any_rank(state.places):
            self._running.enter_context(self._first.state.later_changes_undone())
            state.choose()
        run.begin(is_extended)
        return run

    def _needs_an_extended_run(self) -> bool:
        """For rare costs: if the baseline has one, or if the code is not the baseline's."""
        request = self._request
        if "mean" not in request.checks:
            return False
        has_rare_cost = request.expected.mean and request.expected.mean.ratio != 1
        has_other_code = request.known_code and differences(request.known_code, self._code_facts)
        return self._conditions.on_any_rank(request.extended_run or has_rare_cost or has_other_code)

    @functools.cached_property
    def _calls_needed(self) -> int:
        """How many calls an exact count must be taken from, if any one may be a rare one."""
        if self._is_builtin:
            return 1
        hidden = self._hidden
        if "_long_run" not in vars(self):
            self._one_call()()
        return _CALLS_AMONG_RARE_ONES if self._conditions.on_any_rank(hidden.changed()) else 1

    @functools.cached_property
    def _counted(self) -> list[CountedCall]:
        self._running.close()
        first = self._repeats.first
        if not first:
            return []
        return [first, *(self._repeats.seeded(0) or first for _ in range(self._calls_needed - 1))]

    def _draws(self) -> list[CountedCall]:
        self._running.close()
        return self._repeats.draws

    @functools.cached_property
    def _kernels(self) -> tuple[Kernel, ...]:
        return kernels_of([call.trace for call in self._counted[:1]], self._request.winners)

    def _fingerprint(self) -> Fingerprint:
        with as_repeat():
            code = self._code_facts
            counted = self._repeats.first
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
        if self._conditions.on_any_rank(len(facts) > 1):  # a number that moves on is no setting
            return agreed(facts, code_facts(self._uncompiled_frames()))
        return facts

    @property
    def _may_run_compiled_code(self) -> bool:
        on_cpu = self._conditions.device.device.type == "cpu"
        return on_cpu and self._conditions.on_any_rank(compiled_versions())

    def _uncompiled_frames(self) -> list[Frame]:
        """Compiled code never enters the functions that it was made from."""
        work = self._one_call()
        if not self._may_run_compiled_code:
            return frames_of(work)
        with contextlib.suppress(Exception), compile_stance("force_eager"):
            return frames_of(work)
        return []

    @functools.cached_property
    def _frames(self) -> list[Frame]:
        frames = frames_of(self._one_call())
        self._conditions.device.synchronize()
        return frames

    @functools.cached_property
    def _hidden(self) -> HiddenState:
        return HiddenState(self._frames)
