import json
import shutil
from pathlib import Path

import forked

TUNED = """
    def first(x): return steady(x, 1500)
    CANDIDATES = {"first": first, "second": kernel, "wrong": lambda x: x}

    @pytest.mark.devperf(rerun=False)
    def test_it(devperf):
        tuning = devperf.tune(CANDIDATES, X)
        assert (tuning.value == 2).all()
        print("WINNER", tuning.winner)
"""


def winners(project):
    table = json.loads((project.path / "baselines/tuning/cpu-virtual-1t.json").read_text())
    return {key: entry["kernel"] for key, entry in table["tuning"].items()}


def test_the_winner_is_stored_gated_and_changed_only_by_an_update(project):
    project.write(TUNED)
    assert "WINNER first" in project.run("-s").text
    result = project.run("--devperf-update", "-v")
    result.stdout.fnmatch_lines(
        ["*first (ok): 50.0% slower than second*", "*wrong (failed): wrong*"]
    )
    assert winners(project) == {"first(float32[256x1024/1024x1])": "second"}
    assert "WINNER second" in project.run("-s").text

    result = project.run("--devperf", SLOWDOWN=2)
    assert (result.verdicts, result.cases[0]["change_pct"]) == (["regressed"], -33.33)
    assert "the winner changed from second" in result.text
    assert list(winners(project).values()) == ["second"]
    assert project.run("--devperf-update", SLOWDOWN=2).ret == 0
    assert list(winners(project).values()) == ["first"]

    project.write(TUNED.replace('"first":', '"renamed":'))
    assert "'first' is no candidate any more" in project.run("--devperf").text


def test_an_object_among_the_arguments_ends_as_after_one_call(project):
    project.write("""
        class Cache:
            def __init__(self): self.rows = []

        def append(cache, x, cost=1000):
            cache.rows.append(steady(x, cost))
            return len(cache.rows)

        def test_it(devperf):
            candidates = {"plain": append, "quick": lambda cache, x: append(cache, x, 500)}
            tuning = devperf.tune(candidates, cache := Cache(), X)
            assert (tuning.candidates["quick"].status, len(cache.rows)) == ("ok", 1)
    """)
    assert project.run().ret == project.run("--devperf").ret == 0


def test_bad_input(project):
    project.write("""
        def test_none(devperf): devperf.tune({}, X)
        def test_no_reference(devperf): devperf.tune({"a": lambda x: 1 / 0, "b": kernel}, X)
    """)
    for flags in ([], ["--devperf"]):
        result = project.run(*flags)
        result.assert_outcomes(failed=2)
        result.stdout.fnmatch_lines(["*there are no candidates*", "*no candidate is known to be*"])

    project.write(TUNED)
    path = project.write("[", "baselines/tuning/cpu-virtual-1t.json", header="")
    result = project.run("--devperf-update")
    assert (result.ret, path.read_text()) == (1, "[")
    assert "Restore the file from git" in result.text


def test_the_example_runs(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[2] / "examples/tuning", tmp_path / "example")
    options = "--devperf-processes=1", "--devperf-device=cpu", "--devperf-peak=10"
    wide = "--devperf-tolerance=99"  # so that no real noise is too much to record
    for command in (["pytest", "--devperf-update", wide, *options], ["kernels"]):
        assert forked.run(*command, folder=folder).returncode == 0
    [table] = (folder / "baselines/tuning").iterdir()
    assert len(json.loads(table.read_text())["tuning"]) == 2


def test_a_candidate_that_passes_its_check_and_then_raises_only_loses(project):
    project.write("""
        def test_it(devperf):
            calls, own = iter(range(6)), []

            def short_lived(x):
                own.append(next(calls))
                return steady(x, 10)

            tuning = devperf.tune({"steady": steady, "short": short_lived}, X, operator="add")
            assert (tuning.winner, tuning.candidates["short"].status) == ("steady", "failed")
            assert tuning.candidates["short"].reason.startswith("in the race")
    """)
    assert project.run("--devperf").ret == 0
