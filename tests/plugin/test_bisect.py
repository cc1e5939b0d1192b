"""`devperf bisect` in real repositories, on the virtual clock."""

import json
import os
import signal

import forked
import pytest
from processes import eventually, is_running
from repositories import commit, git

from pytest_devperf.cli import main

TEST = """
    import library

    def test_other(devperf): devperf(steady, X)
    def test_it(devperf): devperf(library.run, X)
"""


def change(project, microseconds=1000, source=None, name="library.py"):
    number = len(git(project.path, "rev-list", "--all").split())
    project.write(source or f"def run(x): return steady(x, {microseconds})  # {number}", name)
    git(project.path, "add", name)
    git(project.path, "commit", "-qm", f"change {number}")
    return git(project.path, "rev-parse", "HEAD").strip()


@pytest.fixture
def repository(project, monkeypatch):
    """Its test is newer than every commit."""
    project.write("def run(x): return steady(x)", "library.py")
    commit(project, "answer.json")
    git(project.path, "tag", "good")
    project.write(TEST)
    monkeypatch.setattr("pytest_devperf.cli.bisect.scratch_clone.Popen", forked.popen)
    return project


def bisect(project, *arguments):
    code = main(["bisect", "good", "HEAD", "--json=answer.json", *arguments])
    return code, json.loads((project.path / "answer.json").read_text())["first_bad"]


def test_it_finds_the_commit_inside_a_merge_past_a_broken_one(repository, capsys):
    git(repository.path, "checkout", "-qb", "side")
    change(repository)
    culprit = change(repository, 1300)
    git(repository.path, "checkout", "-q", "main")
    change(repository, source="raise ImportError", name="conftest.py")
    git(repository.path, "rm", "-q", "conftest.py")
    change(repository, source="", name="notes.py")
    git(repository.path, "merge", "-q", "--no-edit", "side")
    before = git(repository.path, "status", "--porcelain", "--branch")
    assert bisect(repository, "--", repository.path.joinpath("test_it.py").as_posix()) == (
        0,
        culprit,
    )
    output = capsys.readouterr()
    assert f"The first bad commit is {culprit}" in output.out
    assert "test_it.py::test_it:\n    30% slower: " in output.out
    assert "skipping it" in output.err
    assert git(repository.path, "status", "--porcelain", "--branch") == before


def test_no_loss_names_no_commit(repository):
    change(repository)
    assert bisect(repository) == (0, None)


def test_each_revision_is_built(repository):
    change(repository, source="def run(x): return steady(x)", name="source.py")
    git(repository.path, "rm", "-q", "library.py")
    git(repository.path, "commit", "-qm", "generate the library")
    git(repository.path, "tag", "-f", "good")
    culprit = change(repository, 1300, name="source.py")
    assert bisect(repository, "--build=cp source.py library.py") == (0, culprit)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["HEAD", "good"], "good is older than HEAD; name GOOD first"),
        (["nowhere", "HEAD"], "there is no revision 'nowhere'"),
        (["good", "HEAD", "--", "-k", "nothing"], "today's tests compare no case"),
    ],
)
def test_bad_input_is_explained(repository, capsys, arguments, said):
    change(repository)
    assert main(["bisect", *arguments]) == 2
    assert said in capsys.readouterr().err


def test_ctrl_c_leaves_nothing_behind(repository, tmp_path_factory):
    temporary, marker = tmp_path_factory.mktemp("scratch"), repository.path / "started"
    change(repository)
    build = f"--build=echo $$ > {marker}; exec sleep 600"
    environment = os.environ | {"TMPDIR": str(temporary)}
    with forked.module("pytest_devperf", "bisect", "good", "HEAD", build, env=environment) as child:
        assert eventually(lambda: marker.exists() and marker.read_text())
        os.kill(child.pid, signal.SIGINT)
    assert (child.returncode, list(temporary.iterdir())) == (130, [])
    assert "Traceback" not in child.errors
    assert not is_running(marker.read_text().strip())


def test_a_record_has_its_commit(repository):
    head = change(repository)
    environment = repository.run("--devperf").record["environment"]
    assert (environment["commit"], environment["dirty"]) == (head, False)
    repository.write("def run(x): return steady(x)", "library.py")
    assert repository.run("--devperf").record["environment"]["dirty"]


def test_outside_git_a_record_has_none(project):
    project.write("def test_it(devperf): devperf(steady, X)")
    assert project.run("--devperf").record["environment"]["commit"] is None


def test_it_never_says_no_slower_of_a_case_that_it_could_not_judge(repository, capsys):
    spent = "BATCHES = iter([X])\ndef run(x): return [steady(each) for each in BATCHES]"
    change(repository, source=spent)
    assert bisect(repository) == (1, None)
    said = capsys.readouterr().out
    assert ("Not judged: test_it.py::test_it (error)" in said, "no slower" in said) == (True, False)


def test_a_commits_own_conftest_stands_in_for_todays(repository):
    change(repository, source="", name="conftest.py")
    culprit = change(repository, 2000)
    repository.write("import library\nlibrary.added_today", "conftest.py")
    assert bisect(repository, "--", "-k", "not other") == (0, culprit)
