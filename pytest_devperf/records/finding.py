"""What one check concluded about a case, and the criteria that checks apply."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from .peaks import require_positive

# Worst first.
Verdict = Literal["error", "regressed", "inconclusive", "new", "improved", "pass", "skipped"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
JUDGED: tuple[Verdict, ...] = ("regressed", "improved", "pass")
UNJUDGED: tuple[Verdict, ...] = ("new", "inconclusive", "skipped")

TOLERANCE_PCT = 10.0  # a shared machine supports this with stored baselines
SHARP_TOLERANCE_PCT = 5.0  # pairs cancel most noise, and counts have none

NO_BASELINE = "it has no baseline on this device class"

# What else there is to know of a finding, beside its verdict.
FindingKind = Literal[
    "news",  # its reason tells of a change, even if it passes
    "warning",  # it passes here, and would fail on a GPU
    "left out",  # its test ran without the case
    "cannot run",  # on the target. That needs no baseline, and no update accepts it
]

# Why a case passes its test though it wasn't judged.
Excuse = Literal["allowed", "first look", "base lacks it", "never ran", "updated"]


@dataclass(frozen=True, slots=True)
class Finding:
    """One check's verdict on one case, with its reason and the numbers that it compared."""

    check: str
    verdict: Verdict
    reason: str
    figures: dict[str, float] = field(default_factory=dict)
    settled: bool = True  # false while another process could change the verdict
    factor: float | None = None  # how many times worse it is, if it fails and can be accepted
    kind: FindingKind | None = None

    def is_within(self, accepted_factor: float | None) -> bool:
        return bool(self.factor and accepted_factor and self.factor <= accepted_factor)


@dataclass(frozen=True, slots=True)
class Criteria:
    """What a case must meet. A record keeps them, so that it can be judged again offline."""

    tolerance_pct: float = TOLERANCE_PCT
    memory_tolerance_pct: float | None = None  # as it was stated, if it was
    min_utilization_pct: float | None = None
    floor_limit_gbps: float | None = None  # what that floor is a share of, if not the row's limit
    checks: tuple[str, ...] | None = None  # those selected; without it, all that have figures
    min_speedup: float | None = None
    target: str | None = None
    fails_on_syncs: bool = True  # or else new ones are only named
    fails_on_comm: bool = True
    accepted_factor: float | None = None  # by which a paired run lets it get worse

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance_pct < 100:
            raise ValueError(f"tolerance_pct must be from 0 to below 100, not {self.tolerance_pct}")
        require_positive(floor_limit_gbps=self.floor_limit_gbps or 1)

    @staticmethod
    def resolved(*stated: float | None, is_paired: bool, target: str | None) -> "Criteria":
        """With the first tolerance that is stated, or else the default for such a run."""
        usual = SHARP_TOLERANCE_PCT if is_paired or target else TOLERANCE_PCT
        return Criteria(next((pct for pct in stated if pct is not None), usual), target=target)

    @property
    def allowed_memory_growth_pct(self) -> float:
        """Taking turns makes a peak no surer, so a paired run has the usual default."""
        if self.memory_tolerance_pct is not None:
            return self.memory_tolerance_pct
        return Criteria.resolved(is_paired=False, target=self.target).tolerance_pct
