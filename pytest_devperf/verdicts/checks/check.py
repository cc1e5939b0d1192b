"""What a check is."""

import abc
import math
from typing import TYPE_CHECKING, Literal

from ...records.finding import Finding, FindingKind, Verdict
from ...records.metrics import Metrics
from ...units import KIB, significant
from ..evidence import Evidence

if TYPE_CHECKING:  # a stored record is judged without torch
    from ...calls.options import CaseOptions

NEW_OR_LOST = 2.0  # the factor of a change that has no ratio, such as lost tensor cores


class Check(abc.ABC):
    """One way in which a change can be worse: how that is judged and explained.

    While its finding isn't `settled`, the case is measured in another process. So a check must
    settle after a bounded number of them.
    """

    name: str
    # Where it is on by default. A test asks for some by a keyword; only `no-NAME` stops those.
    default: Literal["always", "cpu", "accelerator", "target", "never", "by keyword"] = "always"
    is_counted = False  # it needs no clock, and so judges on a target too
    floor = ""  # the keyword of its floor, if it judges by one. No update accepts a case below it
    obstacle = "no process took it"  # the usual reason why it has no metrics
    takes_retries = False  # another process may get metrics where the first got none

    def needs_samples(self, options: "CaseOptions") -> bool:
        """A case is timed only if one of its checks does."""
        return False

    @abc.abstractmethod
    def judge(self, evidence: Evidence) -> Finding | None:
        """None where the check doesn't apply."""

    def outdates(self, stored: Metrics, now: Metrics, speed_has_moved: bool) -> bool:
        """Whether an update stores the new metrics, even if the check has passed."""
        return False

    def only_adds_evidence(self, evidence: Evidence) -> bool:
        """Whether the case is judged well enough without it, should it have no metrics."""
        return False

    def finding(
        self,
        verdict: Verdict,
        reason: str,
        figures: dict[str, float],
        settled: bool = True,
        factor: float | None = None,
        kind: FindingKind | None = None,
    ) -> Finding:
        """`factor` is how many times worse it is. Without one, a failure can't be accepted."""
        kept = significant(factor) if factor and verdict in ("regressed", "inconclusive") else None
        return Finding(self.name, verdict, reason, figures, settled, kept, kind)


def count_growth(old: float, new: float) -> float:
    """The factor of a count. The first one is like one more beside another."""
    return new / old if old else new + 1


def size_growth(old: float, new: float) -> float:
    """The factor of some bytes. Where there were none, each KiB that is begun counts as one."""
    return new / old if old else count_growth(0, math.ceil(new / KIB))
