"""The checks. Each is a file with a function from evidence to a finding, and an entry here.

A check returns None where it doesn't apply. While its finding isn't `settled`, the case is
measured in another process, so a check must settle after a bounded number of them.
"""

from ...records.finding import Finding
from ..evidence import Evidence
from . import floor, memory, overlap, time

CHECKS = (time.check, floor.check, memory.check, overlap.check)


def run_checks(evidence: Evidence) -> tuple[Finding, ...]:
    checks = (time.check,) if evidence.drift else CHECKS  # it says why nothing can be judged
    return tuple(finding for check in checks if (finding := check(evidence)))
