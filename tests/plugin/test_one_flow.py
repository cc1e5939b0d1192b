"""Stored, paired and offline comparisons apply the same checks, and show what they compared."""

import re

import pytest
from repositories import commit

from pytest_devperf.cli import main

CHECKED = """
    import threading
    from pytest_devperf import Step
    WORSE = {worse}

    def test_time(devperf):
        devperf(steady, X, 2000 if WORSE else 1000)

    @pytest.mark.devperf(memory_tolerance=10)
    def test_memory(devperf):
        devperf(lambda x: steady(x.repeat(1 + WORSE, 1))[:256], X)

    @pytest.mark.devperf(min_utilization=20.5)
    def test_floor(devperf):
        devperf(steady, X, 1030 if WORSE else 1000)

    def step():
        in_series = threading.current_thread() is threading.main_thread()
        spend(2000 if in_series and not WORSE else 1000)

    def test_overlap(devperf):
        devperf.pipeline([Step(step, stream="h2d")])
"""


def failed_checks(cases):
    return [[f["check"] for f in c["findings"] if f["verdict"] == "regressed"] for c in cases]


def test_each_check_fails_its_case_in_all_three_comparisons(project, capsys):
    project.configure("devperf_max_time = 0.1")
    project.write(CHECKED.format(worse=False))
    assert project.run("--devperf-update").ret == 0
    commit(project)
    assert project.run("--devperf", "--devperf-json=before.json").ret == 0
    project.write(CHECKED.format(worse=True))
    for option in ("--devperf", "--devperf-against=HEAD"):
        cases = project.run(option).cases
        assert failed_checks(cases) == [["time"], ["memory"], ["floor"], ["overlap"]]
        for case in cases:
            [finding] = (f for f in case["findings"] if f["verdict"] == "regressed")
            assert (case["verdict"], case["reason"]) == ("regressed", finding["reason"])
        processes = [len(case["measurement"]["readings"]["picoseconds"]) for case in cases]
        assert processes == [2, 1, 3, 3]

    project.run("--devperf-json=after.json")
    capsys.readouterr()
    assert main(["compare", "before.json", "after.json"]) == 1
    offline = capsys.readouterr().out
    assert "4 cases: 4 regressed" in offline
    for words in ("fell 50.0%", "peak memory grew", "below min_utilization", "its overlap fell"):
        assert words in offline
    assert main(["compare", "before.json", "before.json"]) == 0


@pytest.mark.parametrize("option", ["--devperf", "--devperf-against=HEAD"])
def test_a_floor_that_one_process_alone_misses_passes(project, option):
    project.write("""
        @pytest.mark.devperf(min_utilization=20.5)
        def test_it(devperf):
            devperf(steady, X, 1000 if in_worker() else 1030)
    """)
    commit(project)
    result = project.run(option)
    assert (result.ret, failed_checks(result.cases)) == (0, [[]])
    assert "and 20.97% in the best of 2 processes" in result.cases[0]["findings"][1]["reason"]


@pytest.mark.parametrize("option", ["--devperf", "--devperf-against=HEAD"])
def test_the_correction_for_many_comparisons_counts_cases(project, option):
    project.write("""
        @pytest.mark.parametrize("test", range(2))
        def test_it(devperf, test):
            for case in range(6):
                devperf.configure(name=str(case))
                devperf(spend, 100_000)
    """)
    project.run("--devperf-update")
    commit(project)
    counts = [case["findings"][0]["figures"]["cases"] for case in project.run(option).cases]
    assert counts[1:] == [12] * 11


@pytest.mark.parametrize(
    ("machine", "slowdown"),
    [(1.15, 1), (0.8, 1.04), (0.8, 1.5), (1.15, 2), (1, 0.904), (1, 1.1115)],
)
def test_the_figures_side_by_side_are_the_ones_compared(project, machine, slowdown):
    project.write("@pytest.mark.devperf(rerun=False)\ndef test_it(devperf): devperf(kernel, X)")
    project.run("--devperf-update")
    result = project.run("--devperf", MACHINE=machine, SLOWDOWN=slowdown)
    [case] = result.cases
    row = re.search(r"test_it +([\d.]+) (.s) +([\d.]+) (.s) +([-+][\d.]+)%", result.text)
    now, before = (float(row[n]) * (1000 if row[n + 1] == "ms" else 1) for n in (1, 3))
    change = float(row[5])
    assert 100 * (before / now - 1) == pytest.approx(change, abs=0.11)
    assert case["change_pct"] == pytest.approx(change, abs=0.06)

    size = float(re.search(r"utilization \w+ ([\d.]+)%", case["reason"])[1])
    assert size == pytest.approx(abs(change), abs=0.06)
    assert ("within the tolerance" in case["reason"]) == (size < 10)
    if case["verdict"] == "regressed":
        table = re.search(r"  utilization +([\d.]+)% +([\d.]+)%", result.text)
        assert 100 * (1 - float(table[2]) / float(table[1])) == pytest.approx(size, abs=0.11)
