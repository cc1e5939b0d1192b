"""What an update records, and what every report says when it doesn't."""

import csv
import errno
import hashlib
import io
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pytest_devperf.reports import FORMATS, record

ONE = """
    @pytest.fixture
    def teardown():
        yield
        assert not os.environ.get("BAD_TEARDOWN")

    @pytest.mark.devperf(rerun=False)
    def test_kernel(devperf, teardown):
        devperf(kernel, X)
        assert not os.environ.get("BAD_ASSERT")

    def test_later(devperf):
        if os.environ.get("CTRL_C"):
            raise KeyboardInterrupt
"""
BY_PROCESS = """
    def test_it(devperf):
        with open("turns", "a+") as file:
            turn = file.tell()
            file.write(".")
        times = os.environ["TIMES"].split()
        devperf(steady, X, int(times[turn % len(times)]))

    def test_steady(devperf):
        devperf(steady, X)
"""


@pytest.fixture
def recorded(project):
    project.write(ONE)
    assert project.run("--devperf-update").ret == 0
    return project


def latencies(project):
    return [entry["latency_us"] for entry in project.baselines().values()]


@pytest.mark.parametrize("option", ["--devperf-update", "--devperf-update-only=regressed"])
def test_an_accepted_drop_is_recorded_and_still_called_a_drop(recorded, option):
    result = recorded.run(option, "--devperf-markdown=out.md", SLOWDOWN=4)
    [case] = result.cases
    assert (result.ret, latencies(recorded)) == (0, [4000])
    assert (case["verdict"], case["change_pct"], case["recorded"]) == ("regressed", -75, True)
    assert "### devperf: 1 drop accepted" in (recorded.path / "out.md").read_text("utf-8")


@pytest.mark.parametrize("wanted", ["new", "improved", "regressed"])
@pytest.mark.parametrize(("slowdown", "verdict"), [(2, "regressed"), (0.5, "improved")])
def test_update_only_records_that_verdict_and_no_other(recorded, wanted, slowdown, verdict):
    result = recorded.run(f"--devperf-update-only={wanted}", SLOWDOWN=slowdown)
    assert result.verdicts == [verdict]
    assert latencies(recorded) == [1000 * (slowdown if wanted == verdict else 1)]
    assert result.ret == (verdict == "regressed" != wanted)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("BAD_TEARDOWN", "its test failed"),
        ("BAD_ASSERT", "its test failed"),
        ("FULL_DISK", "No space left on device"),
        ("CTRL_C", "the run was interrupted"),
    ],
)
def test_a_drop_that_was_not_written_says_so_in_every_report(recorded, monkeypatch, fault, cause):
    replace = Path.replace

    def replace_unless_full(draft, path):
        if fault == "FULL_DISK" and path == recorded.baseline_file.resolve():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(draft, path)

    monkeypatch.setattr(Path, "replace", replace_unless_full)
    options = "--devperf-update", "--devperf-markdown=out.md", "--junitxml=junit.xml"
    process = "forked" if fault == "CTRL_C" else "this"
    result = recorded.run(*options, process=process, SLOWDOWN=3, **{fault: 1})
    [case] = result.cases
    assert result.ret != 0
    assert latencies(recorded) == [1000]
    assert (case["verdict"], case["recorded"]) == ("regressed", False)
    assert cause in case["not_recorded"]
    pytest.LineMatcher(result.text.splitlines()).fnmatch_lines(
        ["regressed * -66.7% *", f"*not recorded: *{cause}*"]
    )
    assert "Recorded" not in result.text
    assert "No baseline needed" not in result.text

    markdown = (recorded.path / "out.md").read_text("utf-8")
    assert "### devperf: 1 case regressed, 1 case not recorded" in markdown
    run = record.from_record(result.record)
    for name in ("html", "csv", "github-action-benchmark"):
        assert f"not recorded: {case['not_recorded']}" in "".join(FORMATS[name].render([run]))
    [row] = csv.DictReader(io.StringIO("".join(FORMATS["csv"].render([run]))))
    assert row["verdict"] == "regressed"
    found = ElementTree.parse(recorded.path / "junit.xml").iter("property")
    properties = {entry.get("name"): entry.get("value") for entry in found}
    assert properties["devperf.verdict"] == "regressed"
    assert cause in properties.get("devperf.not_recorded", properties.get("devperf.failure"))


def test_a_spread_that_stays_too_wide_is_refused_and_the_rest_is_recorded(project):
    project.write(BY_PROCESS)
    result = project.run("--devperf-update", "--devperf-processes=3", TIMES="1000 4000")
    assert (result.ret, list(project.baselines())) == (1, ["test_it.py::test_steady"])
    assert len((project.path / "turns").read_text()) == 6
    result.stdout.fnmatch_lines(["*not recorded: its time has a spread of 8*% in 3 processes*"])
    assert "FAILED 1 case not recorded. test_it.py::test_it: its time has" in result.text


def test_a_spread_that_was_wide_only_once_is_recorded_without_those_processes(project):
    project.write(BY_PROCESS)
    times = "1000 4000 1000 1200 1200 1200"
    result = project.run("--devperf-update", "--devperf-processes=3", TIMES=times)
    entry = project.baselines()["test_it.py::test_it"]
    assert (result.ret, entry["latency_us"], entry["processes"]) == (0, 1200, 3)
    assert "measured again, because its first spread was too wide" in result.cases[0]["notes"]


def test_a_stored_spread_that_is_too_wide_is_named_and_replaced(recorded):
    document = json.loads(recorded.baseline_file.read_text())
    document["baselines"]["test_it.py::test_kernel"]["spread_pct"] = 146
    recorded.baseline_file.write_text(json.dumps(document))
    for slowdown in (1, 3):
        [case] = recorded.run("--devperf", SLOWDOWN=slowdown).cases
        assert case["verdict"] == "inconclusive"
        assert "too wide a spread, 146%; record it again" in case["reason"]
    assert recorded.run("--devperf-update").ret == 0
    assert recorded.run("--devperf", SLOWDOWN=3).verdicts == ["regressed"]


SWAPPED = """
    def double(x): return kernel(x)
    def halve(x): return kernel(x)
    order = -1 if in_worker() and os.environ.get("SWAP") else 1

    @pytest.mark.parametrize("given", [{pair}][::order], ids={ids})
    def test_it(devperf, given):
        devperf({call})
"""


@pytest.mark.parametrize(
    ("pair", "ids", "call", "difference"),
    [
        ("double, halve", "'ab'", "given, X", "double in one, halve in another"),
        ("(1, 2), (3, 4)", "None", "kernel, X", "kernel given="),
        ("4, 8", "'ab'", "kernel, X[:given]", "input shapes changed"),
    ],
    ids=["callable", "parameter", "shape"],
)
def test_one_id_for_different_code_is_neither_recorded_nor_confirmed(
    project, pair, ids, call, difference
):
    project.write(SWAPPED.format(pair=pair, ids=ids, call=call))
    result = project.run("--devperf-update", "--devperf-processes=2", SWAP=1)
    assert (result.ret, project.baseline_file.exists()) == (1, False)
    assert "its id names different code in different processes" in result.text
    assert difference in result.cases[0]["not_recorded"]
    assert project.run("--devperf-update").ret == 0
    assert project.run("--devperf", SWAP=1, SLOWDOWN=2).verdicts == ["error", "error"]


def test_an_update_with_nothing_to_write_removes_a_killed_ones_draft(project):
    project.write("def test_it(devperf): devperf(steady, X)")
    project.run("--devperf-update")
    name = hashlib.sha256(project.baseline_file.name.encode()).hexdigest()[:8]
    project.baseline_file.with_name(f".{name}-killed.tmp").touch()
    assert not project.run("--devperf-update").cases[0]["recorded"]
    assert list(project.baseline_file.parent.iterdir()) == [project.baseline_file]


def test_after_an_update_the_same_code_passes(project):
    """Each step trades a random number of operators for a random amount of memory."""
    project.write("""
        import random

        def step(size, operators):
            out = torch.zeros(size)
            for _ in range(operators):
                out.add_(1)

        @pytest.mark.parametrize("seed", range(30))
        def test_it(devperf, seed):
            draw = random.Random(f"{seed} {os.environ['STEP']}")
            devperf(step, draw.randrange(100_000, 112_000), draw.randrange(1, 20))
    """)
    for step in range(4):
        assert project.run("--devperf-target=cpu", "--devperf-update", STEP=step).ret == 0
        assert project.run("--devperf-target=cpu", STEP=step).ret == 0


def test_a_line_break_in_a_name_starts_no_line_of_the_log(project):
    project.write("""
        def test_it(devperf):
            devperf.configure(name="a\\n::warning::b")
            devperf(kernel, X)
    """)
    project.run("--devperf-update")
    result = project.run("--devperf", SLOWDOWN=2, GITHUB_ACTIONS="true")
    assert result.verdicts == ["regressed"]
    assert not [line for line in result.outlines if line.lstrip().startswith("::warning")]
