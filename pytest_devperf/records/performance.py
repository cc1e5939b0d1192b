"""How fast a case was, in the figures that reports show. No verdict rests on them."""

from .baseline import Baseline
from .counts import Counts
from .finding import Finding
from .measurement import Measurement
from .peaks import PeakBandwidth, PeakRate
from .prediction import Prediction
from .roofline import Bound, bound_of
from .row import Work


class Performance:
    """The figures of a `Result`. Each is None if the case wasn't measured."""

    work: Work
    findings: tuple[Finding, ...]
    measurement: Measurement | None
    limit: PeakBandwidth | None
    compute_limit: PeakRate | None
    baseline: Baseline | None

    @property
    def timed(self) -> Measurement | None:
        """The measurement, if it has samples."""
        return self.measurement if self.measurement and self.measurement.is_timed else None

    @property
    def peak_memory_bytes(self) -> int | None:
        """The most that one call holds in tensors, beyond its inputs."""
        if not self.measurement:
            return None
        seen = self.measurement.metrics(lambda each: each.memory)
        if seen:
            return seen[0].peak_bytes
        trace = self.measurement.description.trace  # it is there with the check turned off too
        return trace.peak_bytes if trace else None

    @property
    def change_pct(self) -> float | None:
        """The change in utilization, or if it isn't timed by its cost. Negative is slower."""
        is_only_counted = self.measurement and not self.timed
        return self._figure("work" if is_only_counted else "time", "change_pct")

    @property
    def counts(self) -> Counts | None:
        return self.measurement.description.counts if self.measurement else None

    @property
    def predicted(self) -> Prediction | None:
        return self.measurement.description.predicted if self.measurement else None

    @property
    def costs_us(self) -> tuple[float | None, float | None]:
        """Now and in the baseline: of its counts, or on a GPU target its predicted time."""
        if self.predicted:
            time = self._figure("work", "predicted_us") or self.predicted.time_us
            return time, self._figure("work", "baseline_predicted_us")
        now = self._figure("work", "cost_us") or (self.counts.cost_us if self.counts else None)
        return now, self._figure("work", "baseline_cost_us")

    @property
    def detectable_pct(self) -> float | None:
        """The smallest drop that this run would have failed."""
        return self._figure("time", "detectable_pct")

    @property
    def baseline_seconds(self) -> float | None:
        """The baseline's time as it was compared: scaled to the machine's state in this run."""
        ratio = self._figure("time", "time_ratio")
        return self.timed.seconds / ratio if self.timed and ratio else None

    def _figure(self, check: str, name: str) -> float | None:
        return next((f.figures.get(name) for f in self.findings if f.check == check), None)

    @property
    def samples(self) -> tuple[float, ...]:
        """Seconds per call."""
        return self.timed.samples if self.timed else ()

    @property
    def bus_utilization_pct(self) -> float | None:
        """Bus bandwidth over the limit, which is the figure that compares across group sizes."""
        utilization = self.utilizations()[0]
        factor = self.work.bus_factor
        return None if utilization is None or factor is None else utilization * factor

    @property
    def tflops(self) -> float | None:
        if self.timed and self.work.flops:
            return self.work.flops / self.timed.seconds / 1e12
        return None

    @property
    def baseline_flops(self) -> float | None:
        """A baseline may have done other work than this run does."""
        before = self.baseline.metrics.work if self.baseline else None
        now = self.counts.flops if self.counts else 0
        if before is None or not (now and self.work.flops):
            return self.work.flops
        return self.work.flops * before.flops / now

    @property
    def compute_utilization_pct(self) -> float | None:
        tflops = self.tflops
        limit = self.compute_limit
        return 100 * tflops / limit.tflops if tflops and limit else None

    @property
    def bound(self) -> Bound | None:
        if not (self.measurement and self.limit):
            return None
        return bound_of(self.measurement.description, self.limit, self.compute_limit)

    @property
    def speedup(self) -> float | None:
        """How many times as fast as its reference it is."""
        return self.measurement.speedup if self.measurement else None

    def utilizations(self) -> tuple[float | None, float | None]:
        """Now and in the baseline, both by this run's limit and byte count."""
        if not (self.limit and self.work.total_bytes and self.timed):
            return None, None
        now = self.work.utilization(self.timed.seconds, self.limit.gbps)
        before = self.baseline_seconds
        return now, self.work.utilization(before, self.limit.gbps) if before else None
