"""The checks. Each is a function from evidence to a finding, with an entry here.

A check returns None where it doesn't apply. While its finding isn't `settled`, the case is
measured in another process, so a check must settle after a bounded number of them.
"""

from ...records.finding import Finding
from ...stats import parameters as params
from ..evidence import Evidence
from . import compile, floor, host_time, leak, mean, memory, overlap, speedup, syncs, threads, time

CHECKS = {
    "time": time.check,
    "floor": floor.check,
    "speedup": speedup.check,
    "mean": mean.check,
    "memory": memory.check,
    "leak": leak.check,
    "compile": compile.check,
    "threads": threads.check,
    "syncs": syncs.check,
    "launch": host_time.launch,
    "first_call": host_time.first_call,
    "overlap": overlap.check,
}
_OBSTACLES = {
    "memory": "another profiler was running",
    "compile": "another profiler was running",
    "launch": "the call waits for the device, or launches too much to queue",
}
_NO_FIGURES = "its baseline has no figures for the selected checks"


def run_checks(evidence: Evidence) -> tuple[Finding, ...]:
    selected = evidence.criteria.checks
    names = [name for name in CHECKS if selected is None or name in selected]
    if evidence.drift:  # `time` says why the rest can't be judged; compiling may be the cause
        names = ["time", *{"compile"}.intersection(names)]
    findings = tuple(
        finding
        for name in names
        if (finding := CHECKS[name](evidence) or _unmeasured(name, evidence))
    )
    if "time" not in names and not (findings and evidence.baseline):
        reason = _NO_FIGURES if evidence.baseline else evidence.absence
        findings += (Finding(next(iter(selected or ()), "time"), "new", reason),)
    return findings


def _unmeasured(name: str, evidence: Evidence) -> Finding | None:
    """A selected check whose baseline has figures must not pass in silence."""
    stored = (evidence.baseline.checks or {}) if evidence.baseline else {}
    if (
        name not in stored
        or not evidence.criteria.checks
        or evidence.measurement.observations(name)
    ):
        return None
    why = evidence.measurement.obstacles.get(name, _OBSTACLES.get(name, "no process took it"))
    reason = f"{name}: it couldn't be measured: {why}"
    # A busy host may fail to keep the queue full, and first calls are timed in later passes.
    if name in ("launch", "first_call") and name not in evidence.measurement.obstacles:
        settled = evidence.processes >= params.BEST_OF_PROCESSES
        return Finding(name, "inconclusive", reason, settled=settled)
    return Finding(name, "error", f'{reason}. To do without it, set checks="no-{name}"')
