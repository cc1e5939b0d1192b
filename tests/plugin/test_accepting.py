"""Accepting a change in a paired run."""

import re

import pytest
from repositories import commit, git

from pytest_devperf.errors import InputError
from pytest_devperf.records.acceptance import Acceptance, trailer_for, trailers_in
from pytest_devperf.records.origin import Origin

PAIRED = "--devperf-against=main"


@pytest.fixture
def branch(project):
    project.write("import library\ndef test_it(devperf): devperf(library.run, X)")
    project.write("def run(x): return steady(x)", "library.py")
    commit(project)
    git(project.path, "checkout", "-qb", "change")
    return project


def change(project, message, body="return steady(x, 1500)"):
    project.write(f"def run(x): {body}", "library.py")
    git(project.path, "commit", "--allow-empty", "-qam", message)


def test_the_line_that_a_failure_prints_accepts_it_until_it_is_merged(branch):
    change(branch, "Slower")
    failed = branch.run(PAIRED)
    [line] = set(re.findall(r"Devperf-Accept: .*", failed.text))
    assert (failed.ret, line) == (1, "Devperf-Accept: test_it.py::test_it 1.8x")
    change(branch, f"Meant\n\n{line}")
    change(branch, "Another commit")
    result = branch.run(PAIRED)
    assert (result.ret, result.verdicts, result.cases[0]["accepted"]) == (0, ["regressed"], True)
    assert "accepted, up to 1.8×" in result.text
    assert branch.run(PAIRED, "--devperf-accept=none").ret == 1

    git(branch.path, "branch", "-f", "main")
    change(branch, "Slower again", "return steady(x, 2000)")
    assert branch.run(PAIRED).ret == 1


@pytest.mark.parametrize(
    ("given", "code"), [("*::test_it 1.6x", 0), ("*::test_it 1.4x", 1), ("test_it 2x", 1)]
)
def test_it_holds_up_to_its_factor_and_for_its_cases(branch, given, code):
    change(branch, "Slower")
    result = branch.run(PAIRED, f"--devperf-accept={given}")
    assert (result.ret, "matches no case" in result.text) == (code, given == "test_it 2x")


def test_a_peak_that_was_nothing_is_accepted_only_by_its_size(branch):
    change(branch, "In place", "return spend(1000)")
    git(branch.path, "branch", "-f", "main")
    change(branch, "A temporary", "return spend(1000) or torch.ones(1 << 20).sum()")
    failed = branch.run(PAIRED, "--devperf-accept=* 2x")
    [line] = set(re.findall(r"Devperf-Accept: (.*)", failed.text))
    assert (failed.ret, line) == (1, "test_it.py::test_it 4800x")
    assert branch.run(PAIRED, f"--devperf-accept={line}").ret == 0


def test_an_accepted_failure_of_one_check_doesnt_hide_another(branch):
    change(branch, "Both", "return steady(x, 5000) + 1")
    result = branch.run(PAIRED, "--devperf-accept=* 2.5x")
    factors = {
        each["check"]: each["factor"] for each in result.cases[0]["findings"] if each["factor"]
    }
    assert (result.ret, factors["memory"], factors["time"]) == (1, 2, 5)
    assert branch.run(PAIRED, "--devperf-accept=* 5.5x").ret == 0


def test_a_floor_is_never_accepted(branch):
    branch.write(
        "@pytest.mark.devperf(min_utilization=90)\ndef test_it(devperf): devperf(steady, X)"
    )
    result = branch.run(PAIRED, "--devperf-accept=* 1000x")
    assert (result.ret, "Devperf-Accept" in result.text) == (1, False)


def test_a_malformed_trailer_is_named_and_a_later_one_mends_it(branch):
    change(branch, "Slower\n\nDevperf-Accept: *::test_it twice")
    result = branch.run(PAIRED)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert f"{git(branch.path, 'rev-parse', 'HEAD')[:10]} accepts nothing" in result.text
    git(branch.path, "commit", "--allow-empty", "-qm", "Mend\n\nDevperf-Accept: *::test_it 9x")
    assert branch.run(PAIRED).ret == 0


def test_the_option_needs_a_paired_run(branch):
    assert "is for a paired run" in branch.run("--devperf-accept=* 2x").text


def test_a_cut_history_cant_revive_an_old_trailer(branch):
    change(branch, "Old\n\nDevperf-Accept: * 9x", "return steady(x)")
    git(branch.path, "checkout", "-qB", "main")
    change(branch, "The base", "return steady(x)")
    git(branch.path, "checkout", "-q", "change")
    change(branch, "Slower")
    (branch.path / ".git/shallow").write_text(git(branch.path, "rev-parse", "main", "HEAD^"))
    result = branch.run(PAIRED)
    assert (result.ret, "git fetch --unshallow" in result.text) == (1, True)


@pytest.mark.parametrize(
    "line",
    [
        "Devperf-Accept: a b 1.5x",
        "devperf-accept : a b  1.5\r",
        "  * Devperf-Accept: 'a b' 1.5×",
        "Devperf-Accept: a b 1.5 x",
        "Devperf-Accept: a b 50%",
        "Devperf-Accept: a b +50 % slower",
        "Devperf-Accept: a b 1.5X (it has 2 more layers)",
        "Devperf-Accept: a b\n  1.5x\nSigned-off-by: a",
        "Devperf-Accept:\n a b 1.5x.",
    ],
)
def test_a_trailer_as_people_type_it(line):
    assert trailers_in(f"Subject\n\n{line}\n\nMore") == [Acceptance("a b", 1.5)]


@pytest.mark.parametrize("value", ["", "1.5x", "a", "a 0.5x", "a 1,5x", "a infx", "2x a"])
def test_a_malformed_trailer(value):
    [error] = trailers_in(f"Devperf-Accept: {value}")
    assert isinstance(error, InputError)
    assert "a pattern and a factor above 1" in str(error)


@pytest.mark.parametrize("factor", [1.001, 1.3, 2, 9.99, 64.5, 1234.5, 3.3e7])
def test_a_printed_line_matches_its_case_and_covers_its_factor(factor):
    origin = Origin("a.py::test[x-1]", "two\nlines", "cpu", "", "", "")
    [acceptance] = trailers_in(trailer_for(origin.key, factor, is_timed=False))
    assert acceptance.matches("", origin)
    assert factor <= acceptance.factor <= 1.1 * factor
