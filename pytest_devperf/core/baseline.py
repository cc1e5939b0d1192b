"""What is stored about a case, and how a new measurement compares with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .codec import lower_keys
from .estimate import Estimate, pooled_sd, typical
from .machine import Array, Response, centre
from .measurement import Description, Limit, Measurement, Signature, Trace, require_positive
from .packing import PackedReadings
from .readings import Reading
from .units import significant

# What to expect of the spread between processes, before they have shown it.
_LEAST_SPREAD = 0.012
_LEAST_SPREAD_OF_LAUNCHES = 0.05
_DRIFT_OF_LAUNCHES = 0.07  # shared by launches close in time; one-threaded probes miss it
_SPREAD_PER_SCATTER = 1.0
_FEW_BLOCKS_SCATTER = 0.025  # assumed where too few blocks fit the budget to tell
_MISFIT = 0.15  # the share of a correction by which a straight line may be wrong


@dataclass(frozen=True, slots=True)
class Probe:
    microseconds: float  # its time while the baseline was measured
    weight: float  # the case slows by this power of the probe's slowdown
    precision: tuple[float, ...]  # its row of the Cholesky factor of the weights' precision

    def __post_init__(self) -> None:
        require_positive(microseconds=self.microseconds, precision=(0, *self.precision)[-1])
        if abs(self.weight) > 100 or max(map(abs, self.precision)) > 1e9:
            raise ValueError("a weight or its precision is out of range")


@dataclass(frozen=True, slots=True)
class Baseline:
    signature: Signature
    latency_us: float
    utilization_pct: float  # for people who read the file; comparisons use the latency
    limit: Limit
    processes: int
    spread_pct: float  # between processes, once corrected; only a guess if there was one
    probes: dict[str, Probe]
    software: dict[str, str]
    trace: Trace | None = None
    speedup: float | None = None  # of a pipeline over its steps in series

    def __post_init__(self) -> None:
        require_positive(
            latency_us=self.latency_us, processes=self.processes, spread_pct=self.spread_pct
        )
        object.__setattr__(self, "probes", lower_keys(self.probes))
        object.__setattr__(self, "software", lower_keys(self.software))
        lengths = sorted(len(probe.precision) for probe in self.probes.values())
        if lengths != list(range(1, len(lengths) + 1)):
            raise ValueError("the probes' precision rows don't form a triangle")

    @property
    def seconds(self) -> float:
        return self.latency_us / 1e6

    @staticmethod
    def of(measurement: Measurement, limit: Limit) -> "Baseline":
        description, readings = measurement.description, measurement.readings
        names = readings.probes
        everything = readings.points(names)
        response = Response.unknown(len(names)).learnt_from(everything)
        scatter = response.scatter or _FEW_BLOCKS_SCATTER
        corrected, say = response.corrected(everything), np.ones(len(everything))
        levels = [centre(corrected[rows], say[rows], scatter) for rows in readings.processes]
        state = everything[:, 1:].mean(axis=0)
        seconds = math.exp(typical(levels) + state @ response.weights)
        least = _LEAST_SPREAD if description.work.group == 1 else _LEAST_SPREAD_OF_LAUNCHES
        expected = math.hypot(least, _SPREAD_PER_SCATTER * scatter)
        factor = np.linalg.cholesky(response.precision).tolist()
        return Baseline(
            signature=description.signature,
            latency_us=significant(seconds * 1e6),
            utilization_pct=significant(description.work.utilization(seconds, limit.gbps), 4),
            limit=limit,
            processes=len(readings),
            spread_pct=significant(100 * pooled_sd(levels, expected, worth=3), 3),
            probes={
                name: Probe(
                    significant(math.exp(state[index]) * 1e6, 4),
                    round(float(response.weights[index]), 3),
                    tuple(significant(value, 3) for value in factor[index][: index + 1]),
                )
                for index, name in enumerate(names)
            },
            trace=description.trace,
            software=description.software,
            speedup=readings.speedup and significant(readings.speedup, 3),
        )

    def estimate(self, description: Description, readings: Sequence[Reading]) -> Estimate:
        packed = PackedReadings.of(readings)
        # A release with other probes can still compare, without a correction.
        usable = self.probes.keys() <= set(packed.probes)
        names = sorted(self.probes, key=lambda n: len(self.probes[n].precision)) if usable else []
        origin = np.log([self.seconds, *(self.probes[n].microseconds / 1e6 for n in names)])
        points = packed.points(names) - origin
        response = self._response(names).learnt_from(points)
        spread = self.spread_pct / 100
        scatter = response.scatter or max(_FEW_BLOCKS_SCATTER, spread)

        # Blocks from a state like the baseline's need the least correction, and count most.
        say = 1 / (scatter**2 + 4 * _correction_variance(response, points[:, 1:]))
        corrected, processes = response.corrected(points), packed.processes
        losses = [centre(corrected[rows], say[rows], scatter) for rows in processes]
        for rows in processes:
            say[rows] /= say[rows].sum() * len(processes)
        shift = say @ points[:, 1:]
        state_variance = float(_correction_variance(response, shift[None])[0])
        expected = max(spread, math.hypot(_LEAST_SPREAD, _SPREAD_PER_SCATTER * scatter) * 0.8)
        process_sd = pooled_sd(losses, expected, worth=self.processes + 2)
        drift = _DRIFT_OF_LAUNCHES if description.work.group > 1 else 0
        versions = description.probe_versions
        return Estimate(
            losses=tuple(losses),
            process_sd=process_sd,
            lasting_sd=math.sqrt(spread**2 / self.processes + state_variance + drift**2),
            state_sd=math.sqrt(state_variance),
            correction=float(shift @ response.weights),
            doubtful_probes="torch" in versions or self.probes_differ(description),
        )

    def probes_differ(self, description: Description) -> bool:
        """Whether the probes themselves may have another speed than when this was recorded."""
        now = description.software
        return any(self.software.get(key) != now.get(key) for key in description.probe_versions)

    def _response(self, names: list[str]) -> Response:
        factor = np.zeros((len(names), len(names)))
        for index, name in enumerate(names):
            factor[index, : index + 1] = self.probes[name].precision
        return Response(np.array([self.probes[name].weight for name in names]), factor @ factor.T)


def _correction_variance(response: Response, shifts: Array) -> Array:
    return response.doubt(shifts) + (_MISFIT * np.abs(shifts) @ np.abs(response.weights)) ** 2
