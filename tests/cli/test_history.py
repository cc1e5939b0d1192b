"""Steps and drift, in made-up series and in records from a made-up machine."""

import dataclasses
import json
import random
from pathlib import Path

import numpy as np
import pytest
import synthetic

from pytest_devperf.cli import main
from pytest_devperf.records.measurement import Measurement
from pytest_devperf.records.packing import PackedReadings
from pytest_devperf.reports import record
from pytest_devperf.stats.changepoints import changes_in


def series(seed, length=60, sd=0.015):
    """Its tails are heavy, and one run in twenty is disturbed."""
    rng = np.random.default_rng(seed)
    return sd * rng.standard_t(5, length) + 0.2 * (np.arange(length) % 20 == seed % 20)


def test_steady_series_have_next_to_no_findings():
    assert sum(bool(changes_in(series(seed))) for seed in range(400)) <= 3


def test_a_step_is_found_within_one_run():
    hits = 0
    for seed in range(200):
        at = 5 + seed % 50
        found = changes_in(series(seed) + 0.105 * (np.arange(60) >= at))
        hits += len(found) == 1 and abs(found[0].at - at) <= 1 and not found[0].drift
    assert hits >= 190


def test_a_step_that_is_taken_back_is_two():
    levels = series(3, 1000) + 0.15 * (np.arange(1000) // 5 == 102)
    found = [(change.at, round(change.slowdown, 1)) for change in changes_in(levels, 1000)]
    assert [(at, loss > 0) for at, loss in found] == [(510, True), (515, False)]


def test_drift_is_one_finding():
    [change] = changes_in(series(1) + np.linspace(0, 0.2, 60))
    assert (change.drift, change.slowdown) == ((0, 59), pytest.approx(0.2, abs=0.03))


def commit_of(day):
    return f"{day:02}" * 20


@pytest.fixture
def records(tmp_path):
    """20 runs, in two of which a neighbour is busy throughout. Two cases slow on day 12."""

    def write(environment=lambda day: {}):
        rng, paths = random.Random(0), []
        for day in range(1, 21):
            results = []
            for name, slowdown in (("a", 1.12), ("b", 1.25), ("steady", 1)):
                busy = 1 if day in (5, 6) else 0.3
                reading = synthetic.reading(
                    rng, slowdown ** (day >= 12), busy=busy, process_sd=0.01
                )
                measurement = Measurement(synthetic.DESCRIPTION, PackedReadings([reading]))
                results.append(synthetic.result(f"t.py::{name}", measurement=measurement))
            known = {"commit": commit_of(day), "commit_time": f"2025-03-{day:02}T00:00:00Z"}
            run = synthetic.run(*results, day=21 - day, **known | environment(day))
            paths.append(tmp_path / f"{rng.random()}.json")
            paths[-1].write_text("".join(record.render([run])))
        return paths

    return write


def history(paths, *options):
    answer = paths[0].with_name("answer.txt")
    assert main(["history", *map(str, paths), f"--json={answer}", *options]) == 0
    return json.loads(answer.read_text())


def test_steps_at_one_commit_are_one_finding_whatever_the_order(records, capsys):
    paths = records(lambda day: {"torch": "2.14" if day >= 12 else "2.13"})
    answer = history(paths)
    assert [(each["id"], each["commit"], each["change_pct"]) for each in answer["changes"]] == [
        ("t.py::b", commit_of(12), pytest.approx(-20, abs=1.5)),
        ("t.py::a", commit_of(12), pytest.approx(-10.7, abs=1.5)),
    ]
    output = capsys.readouterr().out
    assert (
        "2 cases changed at 1212121212; the environment changed too: torch 2.13 -> 2.14" in output
    )
    assert "devperf bisect 111111111111 121212121212 -- t.py::b" in output
    assert history(paths[::-1]) == answer


def test_records_without_a_commit_are_ordered_by_their_time(records):
    changes = history(records(lambda day: {"commit": None, "commit_time": None}))["changes"]
    assert {(each["commit"], each["started"][:10], each["change_pct"] > 0) for each in changes} == {
        (None, "2026-01-10", True)
    }


def test_a_damaged_or_foreign_record_is_named_and_spoils_nothing(records, tmp_path):
    paths = records()
    expected = history(paths)["changes"]
    (damaged := tmp_path / "cut.json").write_text(paths[0].read_text()[:900])
    (foreign := tmp_path / "gpu.json").write_text(paths[1].read_text().replace("cpu-made", "cuda"))
    answer = history([*paths, damaged, foreign, tmp_path / "absent.json"])
    assert answer["changes"] == expected
    for name, remark in zip(("absent", "cut", "gpu"), answer["remarks"], strict=True):
        assert f"{name}.json" in remark


def test_the_first_releases_records_are_read(tmp_path, capsys):
    samples = Path(__file__).parent.parent / "formats" / "v1"
    paths = [str(path) for path in samples.rglob("*.json") if '"cases"' in path.read_text()]
    assert main(["history", *paths]) == 0
    assert "left out" not in capsys.readouterr().out


def test_a_step_is_shown_though_the_inputs_changed_or_the_case_lost_its_verdict(tmp_path, capsys):
    doubled = dataclasses.replace(synthetic.DESCRIPTION.signature, dtypes="float64")
    paths = []
    for day in range(1, 13):
        results = [synthetic.result(name, 20 if day > 6 else 1) for name in ("dtype", "drifts")]
        if day > 6:
            description = dataclasses.replace(synthetic.DESCRIPTION, signature=doubled)
            changes = [{"description": description}, {"details": {"drift": "it grows"}}]
            results = [
                dataclasses.replace(each, measurement=dataclasses.replace(each.measurement, **own))
                for each, own in zip(results, changes, strict=True)
            ]
        paths.append(tmp_path / f"{day}.json")
        paths[-1].write_text("".join(record.render([synthetic.run(*results, day=day)])))
    answer = history(paths)
    assert {each["id"]: round(each["change_pct"]) for each in answer["changes"]} == {
        "dtype": -95,
        "drifts": -95,
    }
    assert [each["id"] for each in answer["unjudged"]] == ["drifts"]
    assert "its inputs changed from [256, 1024] float32 cold to" in capsys.readouterr().out
