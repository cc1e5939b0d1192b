"""Each case's level in each run, corrected by the probes, and what changed when."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...stats.changepoints import Change, changes_in, noise_of
from ...stats.probe_model import ProbeModel, fitted_probes
from ...stats.spread import Array
from .summaries import SeriesKey, Summary

_MOST_RUNS_FITTED = 100  # more would not sharpen the weights
_SNAP_SDS = 2.0  # a run so near a level may belong to it


class Trend(NamedTuple):
    key: SeriesKey
    id: str
    selector: list[str]
    runs: list[int]  # the places of the runs that measured it
    levels: Array  # the logarithms of its seconds, in the machine's average state
    changes: list[Change]


def trends_of(runs: Sequence[Summary]) -> list[Trend]:
    """`runs` is in order."""
    blocks: dict[SeriesKey, dict[int, Any]] = collections.defaultdict(dict)
    names: dict[str, tuple[str, list[str]]] = {}
    for place, run in enumerate(runs):
        names |= run.names
        for keys, counts, rows in run.tables:
            ends = np.cumsum(counts).tolist()
            for key, count, end in zip(keys, counts, ends, strict=True):
                blocks[key][place] = rows[end - count : end]
    trends = []
    for key, own in blocks.items():
        columns = [0, *(1 + key.probes.index(name) for name in fitted_probes(key.probes))]
        levels = _levels(list(own.values()), columns)
        trends.append(
            Trend(key, *names[key.key], list(own), levels, changes_in(levels, len(blocks)))
        )
    votes = collections.Counter(t.runs[c.at] for t in trends for c in t.changes if not c.drift)
    return [trend._replace(changes=list(_aligned(trend, votes))) for trend in trends]


def _levels(runs: list[Array], columns: list[int]) -> Array:
    """The probes' weights come from within runs and from neighbouring runs, where code is alike."""
    counts = np.array(list(map(len, runs)))
    rows = np.concatenate(runs, dtype=np.float64)[:, columns]
    means = np.add.reduceat(rows, counts.cumsum() - counts) / counts[:, None]
    if rows.shape[1] == 1:  # a paired run has no probes
        return np.asarray(means[:, 0])
    within = (rows - means.repeat(counts, axis=0))[-counts[-_MOST_RUNS_FITTED:].sum() :]
    between = np.diff(means, axis=0) / np.sqrt(2)
    model = ProbeModel.prior(1, rows.shape[1] - 1).posterior(
        np.concatenate([within, between])[None]
    )
    return np.asarray(means[:, 0] - (means[:, 1:] - means[:, 1:].mean(axis=0)) @ model.weights[0])


def _aligned(trend: Trend, votes: collections.Counter[int]) -> Iterator[Change]:
    """A step moves by one run to where more cases have theirs, if that run fits either level."""
    for change in trend.changes:
        index = change.at
        levels = trend.levels
        for other in () if change.drift else (index - 1, index + 1):
            if votes[trend.runs[other]] > votes[trend.runs[change.at]]:
                side = (
                    levels[index : index + 4]
                    if other < index
                    else levels[max(index - 4, 0) : index]
                )
                if abs(levels[min(index, other)] - np.median(side)) < _SNAP_SDS * noise_of(levels):
                    change = change._replace(at=other)
        yield change
