"""The `devperf` tool, on records made here."""

import csv
import dataclasses
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from synthetic import DESCRIPTION, result, run

from pytest_devperf.cli import main
from pytest_devperf.reports import FORMATS, record
from pytest_devperf.verdicts.baselines.store import BASELINES

CLASS_FILE = "cpu-made-up-1t.json"


@pytest.fixture
def devperf(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        code = main(list(map(str, arguments)))
        return code, "".join(capsys.readouterr())

    return call


def saved(name, *results, **environment):
    FORMATS["json"].write([run(*results, **environment)], Path(name))
    return name


def stored(folder="baselines"):
    return BASELINES.read(Path(folder, CLASS_FILE))


@pytest.mark.parametrize(
    ("slowdown", "code", "tally"), [(1.01, 0, "pass"), (1.4, 1, "regressed"), (0.6, 0, "improved")]
)
def test_compare_judges_by_the_gates_rule(devperf, slowdown, code, tally):
    before = saved("a.json", result("k", processes=5), result("removed"))
    after = saved("b.json", result("k", slowdown), result("added"))
    status, text = devperf("compare", before, after, "--markdown", "c.md", "--allow", "new")
    assert (status, f"1 {tally}" in text, "1 new" in text) == (code, True, True)
    assert devperf("compare", before, after)[0] == 1
    assert "Gone: 1 case" in text
    assert "no noise estimate" not in text
    assert "against a.json" in Path("c.md").read_text("utf-8")


def test_compare_takes_a_tolerance_and_owns_up_to_a_guess(devperf):
    files = saved("a.json", result("k")), saved("b.json", result("k", 1.4))
    status, text = devperf("compare", *files, "--tolerance", "40%")
    assert status == 0
    assert "no noise estimate in a.json for 1 case" in text


def test_compare_fails_a_case_that_no_longer_runs(devperf):
    skipped = result("k", verdict="skipped", reason="out of memory", measurement=None)
    status, text = devperf("compare", saved("a.json", result("k")), saved("b.json", skipped))
    assert (status, "out of memory" in text) == (1, True)
    assert devperf("compare", "a.json", "b.json", "--allow=skipped")[0] == 0


def test_compare_reads_bytemlperfs_own_results(devperf):
    row = {"Dtype": "float32", "Tensor Shapes": [[256, 1024]], "Memory Size(MB)": 2.0}
    row |= {"Bandwidth Utilization(%)": None, "Avg latency(us)": 500.0}
    Path("theirs/GPU/kernel").mkdir(parents=True)
    document = {"Operator": "KERNEL", "Device Info": "Theirs", "Performance": [row]}
    Path("theirs/GPU/kernel/result-float32.json").write_text(json.dumps(document))
    ours = saved("run.json", result("k"))
    devperf("report", ours, "--bytemlperf", "ours")
    for after in ("ours", ours):
        status, text = devperf("compare", "theirs", after, "--html", "c.html")
        assert (status, "1 regressed" in text) == (1, True)
        assert "no noise estimate in theirs" in text
        assert "The devices differ: Theirs and Made up" in text
    assert devperf("compare", "ours", "theirs", "--html", "c.html")[0] == 0
    assert devperf("compare", "ours", "ours")[0] == 0


def test_accept_pools_records_and_counts_a_copy_once(devperf):
    files = [saved(f"{n}.json", result("k", 1 + n / 1000), day=n) for n in (1, 2, 3)]
    assert devperf("accept", *files, saved("copy.json", result("k", 1.001)))[0] == 0
    assert stored()["k"].processes == 3
    assert stored()["k"].latency_us == pytest.approx(1000, rel=0.05)


def test_accept_from_one_process_keeps_the_old_spread_or_has_none(devperf):
    devperf("accept", saved("first.json", result("k", processes=5), result("same", processes=5)))
    old = stored()
    _, text = devperf("accept", saved("b.json", result("k", 2), result("same"), result("added")))
    new = stored()
    assert new["k"].latency_us == pytest.approx(2 * old["k"].latency_us, rel=0.05)
    assert (new["k"].spread_pct, new["same"]) == (old["k"].spread_pct, old["same"])
    assert new["added"].processes == 1
    assert "the old spread is kept" in text
    assert "no measured spread" in text


def test_accept_leaves_out_what_an_update_would(devperf):
    cases = result("failing", recordable=False), result("good"), result("other")
    assert "left out  failing" in devperf("accept", saved("a.json", *cases), "-k", "g")[1]
    assert list(stored()) == ["good"]


@pytest.mark.parametrize(
    ("ranks", "slowdown", "recorded"),
    [(1, 1.3, True), (1, 1.8, False), (2, 1.8, True), (2, 4, False)],
)
def test_accept_refuses_too_wide_a_spread_and_allows_ranks_more(devperf, ranks, slowdown, recorded):
    work = dataclasses.replace(DESCRIPTION.work, group=ranks)
    files = [saved(f"{n}.json", result("k", n, work=work)) for n in (1, slowdown)]
    status, text = devperf("accept", *files)
    assert (status == 0, "k" in stored(), "its time has a spread" not in text) == (recorded,) * 3


def test_merge_joins_records_and_keeps_what_a_hook_added(devperf):
    first, second = saved("a.json", result("one")), saved("b.json", result("two"))
    Path(first).write_text(json.dumps(json.loads(Path(first).read_text()) | {"commit": "abc"}))
    assert devperf("merge", first, second, "-o", "all.json")[0] == 0
    assert [case.id for case in record.read(Path("all.json")).results] == ["one", "two"]
    assert json.loads(Path("all.json").read_text())["commit"] == "abc"


@pytest.fixture
def shards(devperf):
    """Each has updated one of the two entries."""
    start = saved("start.json", result("one"), result("two"))
    for folder in ("baselines", "first", "second"):
        devperf("accept", start, "--baselines", folder)
    devperf("accept", saved("a.json", result("one", 2)), "--baselines", "first")
    devperf("accept", saved("b.json", result("two", 3)), "--baselines", "second")
    return {"one": stored("first")["one"], "two": stored("second")["two"]}


@pytest.mark.parametrize("output", ["baselines", "first", "second", "fresh"])
def test_merge_keeps_each_shards_update_however_often_it_runs(devperf, shards, output):
    for _ in range(2):
        assert devperf("merge", "first", "second", "-o", output)[0] == 0
        assert stored(output) == shards


def test_shards_can_be_merged_one_by_one(devperf, shards):
    for shard in ("second", "first", "second"):
        devperf("merge", shard, "-o", "baselines")
    assert stored() == shards


def test_shards_without_revisions_merge_into_their_origin_or_say_that_they_cannot(devperf, shards):
    for folder in ("baselines", "first", "second"):
        entries = {k: dataclasses.replace(e, revision=None) for k, e in stored(folder).items()}
        BASELINES.write(Path(folder, CLASS_FILE), entries)
    for _ in range(2):
        assert devperf("merge", "first", "second", "-o", "baselines")[0] == 0
        assert stored() == shards
    before = stored("first")
    assert devperf("merge", "first", "second", "-o", "first")[0] == 1
    assert stored("first") == before


def test_an_entry_that_two_shards_changed_fails_the_merge(devperf, shards):
    devperf("accept", saved("c.json", result("one", 4)), "--baselines", "second")
    status, text = devperf("merge", "first", "second", "-o", "baselines")
    assert (status, "disagree on 1 entry" in text, stored()) == (1, True, shards)


def test_a_few_processes_never_narrow_a_baselines_spread(devperf):
    devperf("accept", saved("a.json", result("k", processes=10)))
    wide = dataclasses.replace(stored()["k"], spread_pct=9)
    BASELINES.write(Path("baselines", CLASS_FILE), {"k": wide})
    devperf("accept", saved("b.json", result("k", 2, processes=2)))
    assert (stored()["k"].processes, stored()["k"].spread_pct) == (2, 9)


def test_too_little_memory_is_bad_input(devperf, monkeypatch):
    def exhausted(*arguments):
        raise MemoryError

    monkeypatch.setattr(record, "read", exhausted)
    status, text = devperf("report", saved("a.json", result("k")))
    assert (status, "more memory than is free" in text) == (2, True)


@pytest.mark.parametrize(("theirs", "clean"), [("b", True), ("a", False)])
def test_merge_as_a_git_driver(devperf, theirs, clean):
    def git(*arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.org"
        return subprocess.run(["git", *identity, *arguments], capture_output=True).returncode

    def commit(*results):
        devperf("accept", saved("run.json", *results))
        assert git("add", "baselines", ".gitattributes") == git("commit", "-m", "record") == 0

    git("init", "-b", "main")
    Path(".gitattributes").write_text("baselines/**/*.json merge=devperf\n")
    driver = f"'{sys.executable}' -m pytest_devperf merge --base %O %A %B -o %A"
    git("config", "merge.devperf.driver", driver)
    commit(result("y"), result("z"))
    git("checkout", "-b", "other")
    BASELINES.change(Path("baselines", CLASS_FILE), lambda entries: entries.pop("z"))
    commit(result(theirs, 2))
    git("checkout", "main")
    commit(result("a"))
    ours = stored()["a"]
    assert (git("merge", "other", "-m", "merge") == 0) == clean
    assert (set(stored()), stored()["a"]) == ({"a", theirs, "y"}, ours)


def test_exports(devperf):
    failed = result("failed", verdict="error", measurement=None)
    path = saved("a.json", result('=cmd|"x",\n1', change_pct=-3.0), failed)
    measured, unmeasured = csv.DictReader(io.StringIO(devperf("export", path)[1]))
    assert (measured["id"], measured["change_pct"]) == ('\'=cmd|"x",\n1', "-3.0")
    assert (unmeasured["verdict"], unmeasured["latency_us"]) == ("error", "")
    microseconds = float(measured["latency_us"])
    [bencher] = json.loads(devperf("export", path, "--format", "bencher")[1]).values()
    assert bencher["latency"]["value"] == pytest.approx(microseconds * 1000)
    assert bencher["latency"]["lower_value"] < bencher["latency"]["upper_value"]
    devperf("export", path, "--format", "github-action-benchmark", "-o", "list.json")
    [entry] = json.loads(Path("list.json").read_text())
    assert (entry["unit"], entry["value"]) == ("us", pytest.approx(microseconds))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report list.json", "list.json is not a run record"),
        ("report missing.json", "missing.json: can't read it"),
        ("report torn.json", "torn.json: cases[0]"),
        ("report a.json --html a.json", "would be overwritten"),
        ("report a.json --html a.json/x.html", "--html: can't write"),
        ("report a.json gpu.json", "records of one class"),
        ("compare a.json gpu.json", "records of one class"),
        ("compare a.json b.json", "no measured case in common"),
        ("compare a.json a.json --tolerance ten", "--tolerance: expected a percentage"),
        ("compare . a.json", "holds no result*.json"),
        ("accept a.json gpu.json", "records of one class"),
        ("accept paired.json", "paired run"),
        ("accept a.json -k nothing", "no measured case whose id holds 'nothing'"),
        ("merge a.json gpu.json -o out.json", "records of one class"),
        ("merge a.json paired.json -o out.json", "different bases"),
        ("merge a.json cpu-a-1t.json -o out.json", "files of one kind"),
        ("merge a.json -o list.json", "list.json is not a run record"),
        ("merge cpu-a-1t.json cpu-b-1t.json -o out.json", "different device classes"),
        ("export a.json b.json --format bencher", "holds one run"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(devperf, arguments, message):
    saved("a.json", result("k"))
    saved("b.json", result("other"))
    saved("gpu.json", result("k"), device_class="cuda-other")
    saved("paired.json", result("k"), against={"revision": "main"})
    Path("list.json").write_text("[]")
    Path("torn.json").write_text(Path("a.json").read_text().replace('"origin"', '"oops"'))
    for name in ("cpu-a-1t.json", "cpu-b-1t.json"):
        BASELINES.write(Path(name), {})
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, text = devperf(*arguments.split())
    assert (status, message in text) == (2, True), text
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_tool_needs_no_torch(devperf):
    saved("a.json", result("k"))
    program = """if True:
        import sys
        from pytest_devperf.cli import main
        for line in sys.argv[1:]:
            assert main(line.split()) == 0
        assert "torch" not in sys.modules
    """
    commands = ["report a.json --html a.html --markdown a.md", "compare a.json a.json"]
    commands += ["accept a.json", "export a.json", "merge a.json -o b.json"]
    assert subprocess.run([sys.executable, "-c", program, *commands]).returncode == 0
