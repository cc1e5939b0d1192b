"""`devperf history` on the records of unchanged runs, beside asv's and Apache Otava's detectors.

A step of 10% is applied to a copy of each recorded series. A peer is left out unless installed.
"""

import contextlib
import json
import math
import random
import tempfile
from pathlib import Path

import numpy as np

from pytest_devperf.cli.history.summaries import summaries
from pytest_devperf.cli.history.trends import trends_of

from .tables import share

_STEP, _TRIALS, _MARGIN = -math.log(0.9), 8, 5


def _asv(times):
    from asv.step_detect import detect_steps

    return [step[0] for step in detect_steps(times.tolist())[1:]]


def _otava(times):
    from otava.series import Metric, Series

    series = Series(
        "case", None, list(range(len(times))), {"t": Metric(-1)}, {"t": times.tolist()}, {}
    )
    return [change.index for change in series.analyze().change_points["t"]]


def _stepped(runs, places):
    """The runs, with each case slower from its own place on."""
    for index, run in enumerate(runs):
        tables = []
        for table in run.tables:
            slower = np.repeat([index >= places[key.key] for key in table.keys], table.counts)
            (rows := table.rows.copy())[:, 0] += _STEP * slower
            tables.append(table._replace(rows=rows))
        yield run._replace(tables=tables)


def _without_probes(table):
    keys = [key._replace(probes=()) for key in table.keys]
    return table._replace(keys=keys, rows=table.rows[:, :1])


def _found(runs):
    """By detector and case: where it sees changes."""
    trends = trends_of(runs)
    found = {"devperf history": {t.key.key: [c.at for c in t.changes] for t in trends}}
    bare = [run._replace(tables=list(map(_without_probes, run.tables))) for run in runs]
    for label, series in (("raw times", trends_of(bare)), ("our corrected times", trends)):
        for name, detect in (("asv", _asv), ("Otava", _otava)):
            with contextlib.suppress(ImportError):
                found[f"{name}, {label}"] = {t.key.key: detect(np.exp(t.levels)) for t in series}
    return found


def step_table(records):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.json") for index in range(len(records))]
        for path, record in zip(paths, records, strict=True):
            path.write_text(json.dumps(record))
        runs = list(summaries(paths))
    half, rng = len(runs) // 2, random.Random(0)
    # The whole, and four stretches of half its length.
    stretches = [
        runs,
        *(runs[start : start + half] for start in np.linspace(0, half, 4, dtype=int)),
    ]
    steady, hits = {}, {}
    for stretch in stretches:
        for name, cases in _found(stretch).items():
            steady.setdefault(name, []).extend(map(bool, cases.values()))
    for _ in range(_TRIALS):
        places = {key: rng.randint(_MARGIN, len(runs) - _MARGIN) for key in runs[0].names}
        for name, cases in _found(list(_stepped(runs, places))).items():
            near = (any(abs(at - places[key]) <= 1 for at in own) for key, own in cases.items())
            hits.setdefault(name, []).extend(near)
    yield f"| in {len(runs)} runs | steps found within one run | steady series with a finding |"
    yield "|---|---|---|"
    for name, own in hits.items():
        shares = (share(sum(each), len(each)) for each in (own, steady[name]))
        yield f"| {name} | {' | '.join(shares)} |"
