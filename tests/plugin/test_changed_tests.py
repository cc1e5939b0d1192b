"""Renaming, moving or reshaping a test is no way round the gate."""

import pytest
from repositories import commit

NAMED = "def test_a(devperf):\n devperf.configure(name='{}'); devperf(kernel, X)"
BY_ID = "@pytest.mark.parametrize('n', [1], ids=['{}'])\ndef test_a(devperf, n): devperf(kernel, X)"


def source(*names, shape="X"):
    return "".join(f"def test_{name}(devperf): devperf(kernel, {shape})\n" for name in names)


@pytest.mark.parametrize(
    ("before", "after", "file"),
    [
        (source("a"), source("b"), "test_it.py"),
        (source("a", "b"), source("a", "b"), "sub/test_moved.py"),
        (
            source("a"),
            "class TestIt:\n def test_b(self, devperf): devperf(kernel, X)",
            "test_it.py",
        ),
        (BY_ID.format("old"), BY_ID.format("new"), "test_it.py"),
        (NAMED.format("old"), NAMED.format("new"), "test_it.py"),
    ],
    ids=["renamed", "moved", "into a class", "another id", "another name"],
)
def test_a_renamed_case_is_new_and_fails(project, before, after, file):
    other = source("other")
    path = project.write(before)
    project.write(other, "test_other.py")
    project.run("--devperf-update")
    old = [key for key in project.baselines() if "other" not in key]
    path.unlink()
    project.write(after, file)
    result = project.run("--devperf")
    assert (result.ret, result.verdicts.count("new")) == (1, len(old))
    assert all(key in result.text for key in old)
    assert project.run("--devperf-update-only=new", "--devperf-prune").ret == 0
    assert project.run("--devperf-strict").ret == 0
    assert not project.baselines().keys() & old


PAIRED = """
    import library
    def own(x): return steady(x, {own})
    def inputs(): return X[{rows}:]

    def test_{name}(devperf): devperf(library.run, X)
    def test_reshaped(devperf): devperf(library.run, inputs())
    def test_own_{name}(devperf): devperf(own, inputs())
"""


@pytest.fixture
def changed(project):
    """The library and the test file's own kernel are slower, and every test differs."""
    project.write(PAIRED.format(name="old", rows=0, own=1000), "tests/test_it.py")
    project.write("def run(x): return steady(x)", "library.py")
    project.configure("pythonpath = . tests")
    commit(project)
    project.write(
        "def run(x): return steady(x, 3000)\ndef added(x): return steady(x)", "library.py"
    )
    project.write(PAIRED.format(name="new", rows=1, own=3000), "tests/test_it.py")
    return project


def test_the_heads_test_runs_on_the_bases_code(changed):
    changed.write("def make(): return X", "tests/helper.py")
    changed.write("def run(x): return steady(x)", "fresh.py")
    changed.write(
        """
        import helper, library
        def test_with_a_new_helper(devperf): devperf(library.run, helper.make())
        def test_of_a_new_function(devperf): devperf(library.added, X)
        def test_of_a_new_module(devperf): devperf(__import__("fresh").run, X)
        """,
        "tests/test_more.py",
    )
    result = changed.run("--devperf-against=HEAD", process="forked")
    assert result.verdicts == ["regressed"] * 4 + ["new"] * 2
    assert [case["change_pct"] for case in result.cases[:4]] == [-66.67] * 4
    assert "the head's test ran on the base's code" in result.cases[0]["reason"]
    assert "has no attribute 'added'" in result.cases[4]["reason"]
    assert "No module named 'fresh'" in result.cases[5]["reason"]


def test_either_way_can_be_forced(changed):
    options = "--devperf-against=HEAD", "-k", "reshaped"
    only_base = changed.run(*options, "--devperf-against-tests=base", process="forked")
    assert only_base.verdicts == ["error"]
    same = PAIRED.format(name="old", rows=0, own=1000).replace("library.run, inputs()", "steady, X")
    changed.write(same.replace("steady, X", "steady, X, 100"), "tests/test_it.py")
    assert changed.run(*options, process="forked").verdicts == ["improved"]
    only_head = changed.run(*options, "--devperf-against-tests=head", process="forked")
    assert only_head.verdicts == ["pass"]
