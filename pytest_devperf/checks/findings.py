"""Running the selected checks on a case's evidence."""

from dataclasses import replace

from ..records.finding import VERDICTS, Finding
from ..records.kernels import FAULTS
from ..stats import parameters as params
from . import CHECKS
from .check import Check
from .evidence import Evidence
from .memory import over_capacity

_NO_FIGURES = "its baseline has no figures for the selected checks"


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
        reason = _NO_FIGURES if evidence.baseline else evidence.absence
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
    if finding.verdict != "regressed" or not difference or FAULTS in finding.figures:
        return finding
    reason = (
        f"counts may differ for no fault of the change ({difference}), and a paired run with "
        f"--devperf-against tells; {finding.reason}"
    )
    return replace(finding, verdict="inconclusive", reason=reason)


def _unmeasured(check: Check, evidence: Evidence) -> Finding | None:
    """A selected check whose baseline has figures must not pass in silence."""
    name = check.name
    has_figures = evidence.baseline and name in (evidence.baseline.checks or {})
    if not (has_figures and evidence.criteria.checks) or evidence.measurement.observations(name):
        return None
    if check.only_adds_evidence(evidence):
        return None
    obstacle = evidence.measurement.obstacles.get(name)
    reason = f"{name}: it couldn't be measured: {obstacle or check.obstacle}"
    if check.takes_retries and not obstacle:
        settled = evidence.processes >= params.TRIES
        return check.finding("inconclusive", reason, {}, settled)
    return check.finding("error", f'{reason}. To do without it, set checks="no-{name}"', {})
