"""The confirmation loop: from a source of evidence to a case's result."""

import dataclasses
from collections.abc import Callable, Iterable

from ..records.checks import FLOORS
from ..records.result import Result
from .checks import run_checks
from .evidence import Evidence

_KEPT_EVIDENCE = "criteria", "measurement", "limit", "baseline", "other_side", "renamed_from"


class CannotConfirm(Exception):
    """No further process can measure the case. The message says why."""


def judge(
    case: Result, source: Iterable[Evidence], locate: Callable[[Evidence], Evidence] | None = None
) -> Result:
    """Run the checks, and take more evidence until all their findings are settled.

    The source yields all its evidence so far, with one more process each time. The result gets
    its identity and notes from `case`, and nothing that an earlier judgement concluded.
    `locate` adds where the time goes, which is costly, and is asked only if the time has failed.
    """
    notes = case.notes
    try:
        for evidence in source:
            findings = run_checks(evidence)
            if all(finding.settled for finding in findings):
                break
    except CannotConfirm as error:
        evidence = dataclasses.replace(evidence, can_confirm=False)
        findings = run_checks(evidence)
        where = "in place" if evidence.processes == 1 else "on fewer processes than wanted"
        notes += (f"judged {where}: {error}",)
    failed = {finding.check for finding in findings if finding.verdict == "regressed"}
    if locate and "time" in failed:
        findings = run_checks(evidence := locate(evidence))
    fields = {name: getattr(evidence, name) for name in _KEPT_EVIDENCE}
    fields["recordable"] = case.recordable and not (failed & FLOORS.keys() or evidence.drift)
    fields["outgrown"] = bool(failed - {"time", *FLOORS})
    fields["compute_limit"] = case.compute_limit
    return Result(case.id, case.origin, case.work, findings, notes=notes, code=case.code, **fields)
