"""The settings of a run."""

from dataclasses import dataclass, field

from ..records.finding import VERDICTS
from ..records.measurement import PeakBandwidth, PeakRate
from ..records.row import Work
from .policy import Policy


@dataclass(frozen=True)
class Settings:
    """The checked options: `max_time` is `--devperf-max-time`. Paths are absolute."""

    baselines: str
    measure: bool = False
    update: bool = False
    update_only: tuple[str, ...] = ()
    prune: bool = False
    tolerance: float | None = None
    memory_tolerance: float | None = None
    checks: tuple[str, ...] = ()
    strict: bool = False
    allow: tuple[str, ...] = ()
    workload: tuple[str, ...] = ()
    script: tuple[str, ...] = ()  # files, once the folders have been searched
    suite: str | None = None
    device: str | None = None
    threads: int = 1
    peak: PeakBandwidth | None = None
    peak_rates: tuple[PeakRate, ...] = ()  # from the vendor sheet that gave `peak`
    link_peak: PeakBandwidth | None = None
    max_memory: int | None = None
    max_time: float = 10.0
    processes: int | None = None  # without it, as many as each case needs
    spawn: bool = False
    timeout: float = 120.0
    against: str | None = None
    against_python: str | None = None
    against_build: str | None = None
    against_tests: str | None = None
    against_ignore: tuple[str, ...] = ()
    profile: str | None = None
    outputs: dict[str, str] = field(default_factory=dict)  # paths, by the name of their format

    @property
    def paired(self) -> bool:
        return bool(self.against or self.against_python)

    @property
    def accepts_drops(self) -> bool:
        return self.records("regressed")

    def records(self, verdict: str) -> bool:
        """Whether this run records the baseline of a case with such a verdict."""
        return verdict in self.update_only if self.update_only else self.update

    def policy(self, first_look: bool) -> Policy:
        recorded = tuple(filter(self.records, VERDICTS))
        return Policy(self.allow, recorded, self.paired, first_look)

    def given_limit(self, work: Work) -> PeakBandwidth | None:
        return {"memory": self.peak, "link": self.link_peak}.get(work.medium)
