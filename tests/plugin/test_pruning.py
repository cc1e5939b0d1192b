"""Which baselines count as gone."""

import json

import pytest

ALONE = "def test_alone(devperf): devperf(steady, X)\n"
ON_RANKS = """
if os.environ.get("DEVICES") == "2":
    def test_ranks(devperf): devperf.op("allreduce", [[64]], "float32", group=2)
"""


@pytest.fixture
def stored(project):
    """Gives another class an entry for each of these tests, and returns a reader of its keys."""

    def store(device_class, *tests):
        project.run("--devperf-update")
        entry = project.baselines()["test_it.py::test_alone"]
        path = project.baseline_file.with_stem(device_class)
        entries = {f"test_it.py::{test}": entry for test in tests}
        path.write_text(json.dumps({"schema_version": 1, "baselines": entries}))
        return lambda: [key.partition("::")[2] for key in json.loads(path.read_text())["baselines"]]

    return store


@pytest.mark.parametrize(
    "device_class",
    ["cpu-virtual-1t-gloo-1x2", "cpu-virtual-1t-gloo-2x8", "cpu-virtual-2t", "cuda-other"],
)
def test_a_class_that_this_run_did_not_measure_is_left_alone(project, stored, device_class):
    project.write(ALONE + ON_RANKS)
    keys = stored(device_class, "test_ranks")
    strict = project.run("--devperf-strict")
    assert (strict.ret, strict.record["gone"], "--devperf-prune" in strict.text) == (0, [], False)
    assert project.run("--devperf-prune").ret == 0
    assert keys() == ["test_ranks"]


def test_a_deleted_test_is_gone_for_ranks_that_could_start_here_and_no_others(project, stored):
    project.write(ALONE + ON_RANKS)
    here = stored("cpu-virtual-1t-gloo-1x2", "test_deleted", "test_ranks")
    elsewhere = stored("cpu-virtual-1t-gloo-2x8", "test_deleted")
    assert project.run("--devperf-prune").record["gone"] == ["test_it.py::test_deleted"]
    assert (here(), elsewhere()) == (["test_ranks"], ["test_deleted"])


def test_a_class_of_ranks_that_ran_is_pruned_like_any_other(project, stored):
    project.write(ALONE + ON_RANKS)
    keys = stored("cpu-virtual-1t-gloo-1x2", "test_ranks", "test_ranks[old]")
    project.run("--devperf-prune", "--devperf-link-peak=1", "--devperf-max-time=0.01", DEVICES=2)
    assert keys() == ["test_ranks"]


def test_prune_drops_only_what_is_certainly_gone(project):
    source = "def test_a(devperf): devperf(kernel, X)\ndef test_b(devperf): devperf(kernel, X)\n"
    for name in ("deleted", "broken", "skipped", "narrowed", "unseen", "shrunk"):
        project.write(source, f"test_{name}.py")
    project.run("--devperf-update")
    (project.path / "test_deleted.py").unlink()
    project.write("import absent", "test_broken.py")
    project.write("pytest.importorskip('absent')", "test_skipped.py")
    project.write(source.splitlines()[0], "test_shrunk.py")
    chosen = ["test_broken.py", "test_skipped.py", "test_narrowed.py::test_a", "test_shrunk.py"]
    chosen += ["--continue-on-collection-errors", "-k", "narrowed"]
    gone = ["test_deleted.py::test_a", "test_deleted.py::test_b", "test_shrunk.py::test_b"]
    before = project.baselines()
    assert project.run("--devperf", *chosen).record["gone"] == gone
    assert project.baselines() == before
    project.run("--devperf-prune", *chosen)
    assert sorted(before.keys() - project.baselines().keys()) == gone
