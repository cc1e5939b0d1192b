"""Reading a timeline: its figures, the call sites that decide its time, and its picture."""

import collections
import functools
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from ..records.metrics import STORED_SITES, PredictedMetrics, SiteAmount
from ..records.prediction import Lanes, Prediction
from ..records.trace import Copy, Launch, Pause, Trace, Transfer
from ..units import significant
from .constants import Model
from .links import reach_of
from .timeline import PathPart, Span, Timeline

_LANE_POINTS = 60  # enough for a chart, and one short line in a baseline
_LEVELS = 9


class Forecast:
    """What the model predicts for one trace."""

    def __init__(self, trace: Trace, model: Model) -> None:
        self._trace = trace
        self._model = model
        self._timeline = Timeline(trace, model)
        self.time_us = self._timeline.time_us
        self._kernels = [span for span in self._timeline.spans if _lane_of(span) == "compute"]
        self._by_bound: dict[str, float] = collections.defaultdict(float)
        for step in self._timeline.critical_path:
            self._by_bound[step.span.time.bound if step.span else "host"] += step.us

    @property
    def device_us(self) -> float:
        return sum(span.time.us for span in self._kernels)

    @property
    def _exposed_us(self) -> float:
        """What the links add to the time of the kernels and of the host."""
        beyond = self.time_us - self.device_us - self._by_bound["host"]
        return round(min(max(beyond, 0), self._by_bound["link"]), 2)

    def prediction(self, reserved_bytes: int) -> Prediction:
        model = self._model
        launches = [span.event for span in self._kernels if isinstance(span.event, Launch)]
        flops = ((each.flops - each.skipped_flops, each.dtype) for each in launches)
        at_the_peak = sum(count / model.flops_per_us(dtype) for count, dtype in flops)
        moving = sum(each.bytes for each in launches) / model.bytes_per_us
        time = max(self.time_us, 1e-3)
        return Prediction(
            time_us=round(self.time_us, 2),
            host_us=round(self._timeline.host_us, 2),
            device_us=round(self.device_us, 2),
            exposed_comm_us=self._exposed_us,
            bound=self._bound(),
            mfu_pct=round(100 * at_the_peak / time, 1),
            bandwidth_utilization_pct=round(100 * moving / time, 1),
            reserved_bytes=reserved_bytes,
        )

    def _bound(self) -> str:
        """The GPU's own work counts as one, against the host and the links."""
        times = self._by_bound
        computing = sum(span.time.us for span in self._kernels if span.time.bound == "compute")
        own = "compute" if 2 * computing > self.device_us else "memory"
        shares = {"host": times["host"], own: self.time_us - times["host"] - self._exposed_us}
        shares["link"] = self._exposed_us
        return max(shares, key=shares.__getitem__)

    @functools.cached_property
    def metrics(self) -> PredictedMetrics:
        return PredictedMetrics(
            time_us=round(self.time_us, 2),
            model=self._model.version,
            device_us=round(self.device_us, 2),
            idle_us=round(self._by_bound["host"], 2),
            exposed_comm_us=self._exposed_us,
            comm_us=round(sum(span.time.us for span in self._timeline.spans) - self.device_us, 2),
            is_graphed=2 * sum(span.event.is_replayed for span in self._kernels)
            > len(self._kernels),
            sites=self._sites(),
        )

    def _sites(self) -> tuple[SiteAmount, ...]:
        steps = collections.defaultdict(list)
        for step in self._timeline.critical_path:
            steps[step.event.site, _name_of(step)].append(step)
        merged: dict[tuple[str, str, str], list[PathPart]] = collections.defaultdict(list)
        for (site, name), own in steps.items():
            merged[site.line.id, name, self._trace.layer_name(site)] += own
        totals = {key: sum(step.us for step in own) for key, own in merged.items()}
        ranked = sorted(totals, key=lambda key: -totals[key])[:STORED_SITES]
        return tuple(self._site(key, merged[key], totals[key]) for key in ranked)

    def _site(self, key: tuple[str, str, str], steps: list[PathPart], us: float) -> SiteAmount:
        event, _, span = max(steps, key=lambda step: step.us)
        detail = ""
        remark = span.time.cliff if span else ""
        if span and isinstance(event, Transfer):
            detail = reach_of(event, self._model)
        elif span and isinstance(event, Launch) and event.shape:
            detail = str(list(event.shape))
        if span and span.time.bound == "link" and span.waiter and not remark:
            remark = f"{span.waiter} waits for it"
        line = str(event.site.line)
        return SiteAmount(*key, detail, significant(us, 3), line, remark)

    def kernel_shares(self) -> dict[str, float]:
        """What each operator or Triton kernel has of the call's time, by its name."""
        shares: dict[str, float] = collections.defaultdict(float)
        for span in self._kernels:
            shares[span.event.operator] += span.time.us / self.time_us
        return dict(shares)

    def lanes(self) -> Lanes:
        timeline = self._timeline
        end = max([timeline.host_end, 1e-3, *(span.end for span in timeline.spans)])
        stretches = {"host": list(self._host_stretches())}
        for span in timeline.spans:
            stretches.setdefault(_lane_of(span), []).append((span.start, span.end))
        return Lanes(significant(end), {name: _busy(own, end) for name, own in stretches.items()})

    def _host_stretches(self) -> Iterable[tuple[float, float]]:
        start = 0.0
        for stop, resumption in self._timeline.host_waits:
            yield start, stop
            start = resumption
        yield start, self._timeline.host_end

    def chrome_trace(self) -> dict[str, Any]:
        """Of a call that finds the GPU idle."""
        process = f"{self._model.target.name} (predicted)"
        events = [_slice("busy", process, "host", *each) for each in self._host_stretches()]
        numbers: dict[Hashable, int] = {}
        for span in self._timeline.spans:
            thread = f"stream {numbers.setdefault(span.stream, len(numbers))}"
            name = _name_of(PathPart(span.event, 0, span))
            details = {"line": str(span.event.site.line), "bound": span.time.bound}
            events.append(_slice(name, process, thread, span.start, span.end) | {"args": details})
        return {"traceEvents": events, "displayTimeUnit": "ms"}


def _slice(name: str, process: str, thread: str, start: float, end: float) -> dict[str, Any]:
    return {"name": name, "ph": "X", "pid": process, "tid": thread, "ts": start, "dur": end - start}


def _lane_of(span: Span) -> str:
    if isinstance(span.event, Transfer):
        return "collectives"
    return "copies" if isinstance(span.event, Copy) else "compute"


def _name_of(step: PathPart) -> str:
    event = step.event
    if isinstance(event, Pause):
        return event.cause
    if not step.span:
        return "the host"
    if isinstance(event, Transfer):
        return event.kind
    if isinstance(event, Copy):
        return "a copy to the host" if event.is_to_host else "a copy to the GPU"
    assert isinstance(event, Launch)
    return event.called_as or event.operator


def _busy(stretches: list[tuple[float, float]], end: float) -> str:
    """A digit for each part of the call, from 0 for idle to 9 for busy."""
    borders = np.linspace(0, end, _LANE_POINTS + 1)
    starts, stops = np.array(stretches).T
    until = _sum_up_to(stops, borders) - _sum_up_to(starts, borders)
    shares = np.clip(np.diff(until) / (end / _LANE_POINTS), 0, 1)
    return "".join(str(level) for level in np.ceil(shares * _LEVELS - 0.01).astype(int))


def _sum_up_to(times: Any, borders: Any) -> Any:
    """For each border, the sum of the times once they are cut off there."""
    ordered = np.sort(times)
    earlier = np.searchsorted(ordered, borders)
    return np.append(0, ordered.cumsum())[earlier] + (len(ordered) - earlier) * borders
