"""From a case's evidence to its result."""

from ..checks.evidence import Evidence
from ..checks.findings import findings_of
from ..checks.selection import FLOORS
from ..records.finding import LEFT_OUT, Finding
from ..records.kernels import FAULTS
from ..records.origin import Origin
from ..records.result import Result
from ..records.row import Work


def unreached(id: str, origin: Origin, finding: Finding, ran_before: bool) -> Result:
    """The result of a case whose test ended, or was skipped, before it got there."""
    return Result(id, origin, Work("", "none", ()), (finding,), ran_before=ran_before)


def left_out() -> Finding:
    return Finding("time", "skipped", "its test no longer measures it", {LEFT_OUT: 1})


def judge(case: Result, evidence: Evidence) -> Result:
    """The result gets its identity and notes from `case`, and no earlier conclusion."""
    findings = findings_of(evidence)
    failed = {finding.check for finding in findings if finding.verdict == "regressed"}
    is_sound = all(f.verdict != "error" and FAULTS not in f.figures for f in findings)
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
