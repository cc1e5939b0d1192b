"""From a case's evidence to its result: the checks' findings, and notes on what looks wrong."""

from collections.abc import Iterator
from dataclasses import replace

from ..records import asides
from ..records.finding import VERDICTS, Finding
from ..records.origin import Origin
from ..records.result import Result
from ..records.row import Work
from ..stats import parameters as params
from .checks.check import Check
from .checks.memory import over_capacity
from .checks.selection import CHECKS, FLOORS
from .evidence import Evidence


def unreached(id: str, origin: Origin, finding: Finding, ran_before: bool) -> Result:
    """The result of a case whose test ended, or was skipped, before it got there."""
    return Result(id, origin, Work("", "none", ()), (finding,), ran_before=ran_before)


def left_out() -> Finding:
    return Finding("time", "skipped", "its test no longer measures it", kind="left out")


def judge(case: Result, evidence: Evidence) -> Result:
    """The result gets its identity and notes from `case`, and no earlier conclusion."""
    findings = findings_of(evidence)
    failed = {finding.check for finding in findings if finding.verdict == "regressed"}
    is_sound = all(f.verdict != "error" and f.kind != "cannot run" for f in findings)
    is_sound = is_sound and not (evidence.doubt and {"work", "time"} & {f.check for f in findings})
    return Result(
        case.id,
        case.origin,
        case.work,
        findings,
        criteria=evidence.criteria,
        notes=case.notes,
        measurement=evidence.measurement,
        limit=evidence.limit,
        baseline=evidence.baseline,
        other_side=evidence.other_side,
        code=case.code,
        recordable=case.recordable and is_sound and failed.isdisjoint(FLOORS),
        compute_limit=case.compute_limit,
        confirmation=evidence.confirmation,
    )


_NO_METRICS = "its baseline has no metrics for the selected checks"


def findings_of(evidence: Evidence) -> tuple[Finding, ...]:
    selected = evidence.criteria.checks
    names = [check.name for check in CHECKS] if selected is None else list(selected)
    if evidence.drift:  # `time` says why the rest can't be judged; compiling may be the cause
        names = ["time", *{"compile"}.intersection(names)]
    checks = [check for check in CHECKS if check.name in names]
    found = (check.judge(evidence) or _unmeasured(check, evidence) for check in checks)
    findings = tuple(filter(None, found))
    findings = _with_doubt(
        findings, evidence, "work" if evidence.criteria.target else "time", names
    )
    excess = over_capacity(evidence)
    if excess:
        findings = (excess, *(finding for finding in findings if finding.check != excess.check))
    if "time" not in names and not (findings and evidence.baseline):
        reason = _NO_METRICS if evidence.baseline else evidence.absence
        findings += (Finding(next(iter(names), "time"), "new", reason),)
    findings = tuple(_allowing_for_versions(finding, evidence) for finding in findings)
    if evidence.remark:
        worst = min(findings, key=lambda finding: VERDICTS.index(finding.verdict))
        remarked = replace(worst, reason=f"{worst.reason}; {evidence.remark}")
        findings = tuple(remarked if finding is worst else finding for finding in findings)
    return findings


def _with_doubt(
    findings: tuple[Finding, ...], evidence: Evidence, check: str, selected: list[str]
) -> tuple[Finding, ...]:
    """Work that the gate can't see doesn't pass. A regression in the part that it sees stands."""
    if not evidence.doubt or check not in selected:
        return findings
    own = [each for each in findings if each.check == check]
    if evidence.measurement.description.doubt and any(f.verdict == "regressed" for f in own):
        return findings
    others = (each for each in findings if each.check != check)
    return (Finding(check, "inconclusive", evidence.doubt), *others)


def _allowing_for_versions(finding: Finding, evidence: Evidence) -> Finding:
    """A target's stored counts say nothing sure of a change under another torch or Python."""
    difference = evidence.version_difference
    if finding.verdict != "regressed" or not difference or finding.kind == "cannot run":
        return finding
    reason = (
        f"counts may differ for no fault of the change ({difference}), and a paired run with "
        f"--devperf-against tells; {finding.reason}"
    )
    return replace(finding, verdict="inconclusive", reason=reason)


def _unmeasured(check: Check, evidence: Evidence) -> Finding | None:
    """A selected check whose baseline has metrics must not pass in silence."""
    name = check.name
    is_expected = evidence.baseline and name in evidence.baseline.metrics.by_check
    is_taken = evidence.measurement.metrics(lambda each: each.by_check.get(name))
    if not (is_expected and evidence.criteria.checks) or is_taken:
        return None
    if check.only_adds_evidence(evidence):
        return None
    obstacle = evidence.measurement.obstacles.get(name)
    reason = f"{name}: it couldn't be measured: {obstacle or check.obstacle}"
    if check.takes_retries and not obstacle:
        settled = evidence.processes >= params.MEDIAN_PROCESSES
        return check.finding("inconclusive", reason, {}, settled)
    return check.finding("error", f'{reason}. To do without it, set checks="no-{name}"', {})


_MOST_BY_CHEAP_WRITES = 300  # percent; a higher utilization needs another explanation


def suspicions(result: Result) -> Iterator[str]:
    for finding in result.findings:
        if finding.kind == "warning":
            yield f"warning: on a GPU this would fail, as {finding.reason.removeprefix('syncs: ')}"
    if not (result.timed and result.limit):
        return
    description = result.timed.description
    utilization = result.utilizations()[0] or 0
    if description.only_views:
        yield asides.ONLY_VIEWS
    elif utilization > 100 and description.signature.cache == "cold":
        cause = f"It moves fewer bytes than were counted, or {result.limit.gbps:g} GB/s is too low"
        reading = utilization * result.work.read_bytes / result.work.total_bytes
        if reading <= 100 and utilization <= _MOST_BY_CHEAP_WRITES:
            yield asides.CHEAP_WRITES
        else:
            yield f"suspicious: utilization is over 100% with a cold cache. {cause}"
