"""What one check concluded about a case, and the criteria that checks apply."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from .limits import require_positive

# Worst first.
Verdict = Literal["error", "regressed", "inconclusive", "new", "improved", "pass", "skipped"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
JUDGED: tuple[Verdict, ...] = ("regressed", "improved", "pass")
UNJUDGED: tuple[Verdict, ...] = ("new", "inconclusive", "skipped")

NO_BASELINE = "it has no baseline on this device class"
HAS_CHANGED = "has_changed"  # the figure of a finding whose reason is news even if it passes
LEFT_OUT = "left_out"  # the figure of a skipped case whose test ran without it

# Why a case passes its test though it wasn't judged.
Excuse = Literal["allowed", "first look", "base lacks it", "never ran", "updated"]


@dataclass(frozen=True, slots=True)
class Finding:
    """One check's verdict on one case, with its reason and the figures that it compared."""

    check: str
    verdict: Verdict
    reason: str
    figures: dict[str, float] = field(default_factory=dict)
    settled: bool = True  # false while another process could change the verdict
    factor: float | None = None  # how many times worse it is, if it fails and can be accepted

    def is_within(self, accepted_factor: float | None) -> bool:
        return bool(self.factor and accepted_factor and self.factor <= accepted_factor)


@dataclass(frozen=True, slots=True)
class Criteria:
    """What a case must meet. A record keeps them, so that it can be judged again offline."""

    tolerance_pct: float
    memory_tolerance_pct: float | None = None
    min_utilization_pct: float | None = None
    floor_limit_gbps: float | None = None  # what that floor is a share of, if not the row's limit
    checks: tuple[str, ...] | None = None  # those selected; without it, all that have figures
    min_speedup: float | None = None
    target: str | None = None
    fails_on_syncs: bool = True  # or else new ones are only named
    accepted_factor: float | None = None  # by which a paired run lets it get worse

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance_pct < 100:
            raise ValueError(f"tolerance_pct must be from 0 to below 100, not {self.tolerance_pct}")
        require_positive(floor_limit_gbps=self.floor_limit_gbps or 1)
