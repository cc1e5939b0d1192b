"""What the page shows of the runs, kept small enough for thousands of cases."""

import dataclasses
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ...records.finding import VERDICTS
from ...records.measurement import Measurement
from ...records.result import Result
from ...records.run import Run
from ...units import format_size, significant
from .. import extra_time, kernel_table, news
from ..advice import next_steps
from ..explanation import full_reason
from ..leading import counts_line, further_metrics, prediction_line, reference_of, times
from ..leading import utilization as share_of_limit
from ..lines import lines_of
from ..overview import headline, remarks, setting

_SAMPLES_SHOWN = 60  # for each side of a case; more would not change the picture


def overview(runs: Sequence[Run]) -> dict[str, Any]:
    run = runs[-1]
    return {
        "headline": headline(run),
        "setting": f"{setting(run)} Started {run.started}.",
        "environment": run.environment,
        "counts": run.counts(),
        "remarks": list(remarks(run)),
        "steps": list(map(str, next_steps(run, elsewhere=True))),
        "kernels": [kernel_table.COLUMNS, *kernel_table.rows(run)],
        "runs": [other.started for other in runs],
    }


def cases(runs: Sequence[Run]) -> Iterator[dict[str, Any]]:
    earlier = [{r.id: r for r in other.results} for other in runs] if len(runs) > 1 else []
    return (_case(result, earlier) for result in runs[-1].worst_first())


def _case(result: Result, runs: list[dict[str, Result]]) -> dict[str, Any]:
    work = result.work
    measurement = result.measurement
    utilization = result.utilizations()[0]
    details = measurement.details if measurement else {}
    rate = result.compute_limit
    speedup = result.speedup
    baseline_seconds = result.baseline_seconds
    peak = result.peak_memory_bytes
    case = {
        **{name: getattr(result, name) for name in ("id", "verdict", "operator")},
        "reason": "\n".join(lines_of(full_reason(result))),
        "failed": [finding.check for finding in result.failures] or None,
        "notes": result.notes or None,
        "dtype": work.dtype,
        "shapes": json.dumps(work.shapes)[:200],
        "bytes": work.total_bytes,
        "flops": work.flops,
        "group": work.group if work.group > 1 else None,
        "busFactor": work.bus_factor,
        "limit": result.limit.gbps if result.limit else None,
        "bound": result.bound,
        "peakTflops": rate.tflops if rate else None,
        "computeDtype": rate.dtype if rate else None,
        "times": times(result) if measurement else None,
        "share": share_of_limit(result) or None,
        "memory": _memory(result),
        "predicted": prediction_line(result).removeprefix("predicted: ") or None,
        "lanes": _lanes(result),
        "figures": "; ".join(filter(None, [*further_metrics(result), counts_line(result)])) or None,
        "speedup": {"ratio": speedup, "over": reference_of(result)} if speedup else None,
        "mode": measurement.description.signature.operator if speedup and measurement else None,
        "us": _microseconds(result),
        "baselineUs": significant(baseline_seconds * 1e6, 4) if baseline_seconds else None,
        "utilization": significant(utilization, 4) if utilization else None,
        "change": result.change_pct,
        "detectable": result.detectable_pct,
        "tolerance": result.tolerance_pct,
        "peak": format_size(peak) if peak else peak,
        "mean": news.rare_costs(result) or None,
        "checks": _checks(result),
        "ranking": "\n".join(extra_time.ranking(result)) or None,
        "tree": extra_time.tree(result),
        "samples": _samples(measurement),
        "baseSamples": _samples(result.other_side),
        **{name: details.get(name) for name in ("pipeline", "tuning", "ranks", "point")},
        "history": [_microseconds(run.get(result.id)) for run in runs] or None,
    }
    return {key: value for key, value in case.items() if value is not None}


def _memory(result: Result) -> dict[str, Any] | None:
    """Of a virtual GPU, in MiB."""
    description = result.measurement.description if result.measurement else None
    if not (description and description.trace and description.trace.timeline_mib):
        return None
    before = result.baseline.trace if result.baseline else None
    return {
        "now": description.trace.timeline_mib,
        "before": before.timeline_mib if before else None,
        "lines": list(news.memory_lines(result, everything=True)),
    }


def _lanes(result: Result) -> dict[str, Any] | None:
    """Its predicted timeline, and the baseline's."""
    before = result.baseline.trace if result.baseline else None
    now = result.measurement.description.trace if result.measurement else None
    sides = {"before": before.lanes if before else None, "now": now.lanes if now else None}
    return {name: dataclasses.asdict(lanes) for name, lanes in sides.items() if lanes} or None


def _checks(result: Result) -> str | None:
    """Such as `regressed: syncs; pass: time, memory`. Those that failed are in the reason."""
    names = ([f.check for f in result.findings if f.verdict == each] for each in VERDICTS)
    groups = (f"{v}: {', '.join(own)}" for v, own in zip(VERDICTS, names, strict=True) if own)
    return "; ".join(groups) if len(result.findings) > 1 else None


def _microseconds(result: Result | None) -> float | None:
    measurement = result.timed if result else None
    return significant(measurement.seconds * 1e6, 4) if measurement else None


def _samples(measurement: Measurement | None) -> list[list[float]] | None:
    """Some of each process's samples, in microseconds."""
    if measurement is None or not measurement.is_timed:
        return None
    processes = measurement.readings.samples_by_process()
    step = math.ceil(sum(map(len, processes)) / _SAMPLES_SHOWN)
    decimals = 3 - math.floor(math.log10(measurement.seconds * 1e6))  # four digits of the median
    return [(samples[::step] * 1e6).round(decimals).tolist() for samples in processes]
