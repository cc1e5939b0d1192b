"""A stored baseline raises a suspicion, and the code that it was recorded from settles it."""

import json
import shutil
import subprocess

import pytest
from repositories import commit, git

from pytest_devperf.cli import main
from pytest_devperf.runner import landlock

pytestmark = pytest.mark.skipif(not landlock.version(), reason="old code runs only under Landlock")

TEST = "import library\ndef test_it(devperf): devperf(library.run, X)"
LIBRARY = "def run(x): return steady(x, {})"
RECORDED = LIBRARY.format(1000)
# No fingerprint sees this cost, as none would see one in a table that native code reads.
READS_A_FILE = """
    import pathlib
    from virtual_machine import Clock

    def run(x):
        Clock.now += int(pathlib.Path(__file__).with_name("cost.txt").read_text()) / 1e6
        return x + 1
"""


def save(project):
    git(project.path, "add", ".")
    git(project.path, "commit", "-qm", "change")
    return git(project.path, "rev-parse", "HEAD").strip()


def change(project, cost):
    project.write(LIBRARY.format(cost), "library.py")
    return save(project)


def run(project, *arguments, **variables):
    result = project.run("--devperf", *arguments, process="forked", **variables)
    [result.case] = result.cases
    result.by = (result.case["confirmation"] or {}).get("by")
    return result


def record(project, library=RECORDED, test=TEST, **variables):
    """Returns the commit that has the recorded code."""
    project.write(library, "library.py")
    project.write(test)
    commit(project)
    recorded = git(project.path, "rev-parse", "HEAD").strip()
    assert run(project, "--devperf-update", "--devperf-processes=2", **variables).ret == 0
    save(project)
    return recorded


def make_shallow(project):
    clone = project.path.parent / f"{project.path.name}-clone"
    git(project.path, "clone", "-q", "--depth=1", project.path.as_uri(), str(clone))
    shutil.rmtree(project.path / ".git")
    shutil.move(clone / ".git", project.path)


def test_a_slower_machine_passes_and_slower_code_on_it_fails(project):
    recorded = record(project)
    change(project, 1001)
    result = run(project, NEIGHBOUR=1.3)
    assert (result.ret, result.by) == (0, "old code")
    assert result.case["change_pct"] == pytest.approx(-0.1, abs=0.02)
    change(project, 1150)
    result = run(project, NEIGHBOUR=1.2)
    assert (result.ret, result.verdicts) == (1, ["regressed"])
    assert f"fell 13.0% beside its old code ({recorded[:10]})" in result.case["reason"]
    assert "pytest --devperf-update" in result.text


def test_a_faster_machine_hides_no_slower_code_and_is_no_gain(project):
    record(project)
    change(project, 1001)
    assert run(project, NEIGHBOUR=0.7).verdicts == ["pass"]
    change(project, 1150)
    assert run(project, NEIGHBOUR=1 / 1.15).verdicts == ["regressed"]


def test_the_recorded_tree_itself_needs_no_other_process(project):
    record(project)
    result = run(project, NEIGHBOUR=1.4)
    assert (result.ret, result.by) == (0, "same code")
    assert "the machine's doing" in result.case["reason"]
    assert "fresh processes" not in result.text


def test_a_change_that_only_the_time_shows_is_settled_by_the_old_code(project):
    (project.path / "cost.txt").write_text("1000")
    record(project, READS_A_FILE)
    (project.path / "README").write_text("harmless")
    save(project)
    assert run(project).by == "same code"
    result = run(project, NEIGHBOUR=1.3)
    assert (result.verdicts, result.by) == (["pass"], "old code")
    (project.path / "cost.txt").write_text("1200")
    result = run(project)
    assert (result.verdicts, result.by) == (["regressed"], "old code")


def test_half_as_slow_again_fails_whatever_the_cause(project):
    record(project)
    result = run(project, NEIGHBOUR=1.55)
    assert (result.verdicts, result.by) == (["regressed"], None)


@pytest.fixture
def install(project, tmp_path):
    """Installs a release of a package outside the tree."""
    site = tmp_path / "site-packages"
    project.monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")

    def release(version, source):
        shutil.rmtree(site, ignore_errors=True)
        (metadata := site / f"helper-{version}.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: Helper\nVersion: {version}\n")
        (metadata / "RECORD").write_text("helper.py,,\n")
        (site / "helper.py").write_text(f"from virtual_machine import steady\n{source}")

    return release


@pytest.mark.parametrize(
    ("version", "source", "variables", "named"),
    [
        ("2.0", "COST = 1000", {"NEIGHBOUR": 1.3}, "helper 1.0 -> 2.0"),
        ("1.0", "COST = 1300", {}, "a number that a library reads"),
        ("1.0", "COST = 1000", {"SLOWDOWN": 1.3}, "$SLOWDOWN"),
        ("1.0", "COST = 1000", {"NEIGHBOUR": 1.3, "MKL_CBWR": "COMPATIBLE"}, "MKL_CBWR"),
    ],
    ids=["a release", "an edit in place", "a variable", "a variable of native code"],
)
def test_a_cause_outside_the_tree_is_never_excused(
    project, install, version, source, variables, named
):
    calling = "\nfrom virtual_machine import kernel\ndef run(x): return kernel(x, COST)"
    install("1.0", "COST = 1000" + calling)
    record(project, "from helper import run")
    install(version, source + calling)
    for harmless in (False, True):
        if harmless:
            (project.path / "README").write_text("harmless")
            save(project)
        result = run(project, **variables)
        assert (result.verdicts, result.by) == (["regressed"], "baseline")
        assert named in result.case["reason"]


def test_an_update_takes_a_new_environment_in(project, install):
    install("1.0", "def run(x): return steady(x)")
    record(project, "from helper import run")
    latency = project.baselines()["test_it.py::test_it"]["latency_us"]
    install("2.0", "def run(x): return steady(x, 1040)")
    result = run(project)
    assert result.ret == 0
    assert "stored time alone, since its environment has changed: helper 1.0 -> 2.0" in result.text
    run(project, "--devperf-update")
    assert project.baselines()["test_it.py::test_it"]["latency_us"] == latency
    assert run(project, NEIGHBOUR=1.3).ret == 0


def test_what_differs_in_each_process_is_no_change(project):
    record(project, "PID = os.getpid()\ndef run(x): return steady(x, 1000 + 0 * PID)")
    assert run(project, NEIGHBOUR=1.3).by == "same code"
    project.write("PID = os.getpid()\ndef run(x): return steady(x, 1200 + 0 * PID)", "library.py")
    assert run(project, "--devperf-update").verdicts == ["regressed"]
    save(project)
    assert run(project, NEIGHBOUR=1.3).by == "same code"


def test_small_losses_add_up_across_updates(project):
    record(project)
    before = project.baseline_file.read_text()
    for cost in (1040, 1075):
        change(project, cost)
        assert run(project, "--devperf-update").verdicts == ["pass"]
    assert project.baseline_file.read_text() == before
    change(project, 1150)
    assert run(project).verdicts == ["regressed"]


@pytest.mark.parametrize("how", ["update", "accept"])
def test_a_loss_that_only_the_old_code_shows_can_be_accepted(project, how, tmp_path):
    record(project)
    change(project, 1150)
    if how == "update":
        run(project, "--devperf-update", NEIGHBOUR=1 / 1.15)
    else:
        (tmp_path / "run.json").write_text(json.dumps(run(project, NEIGHBOUR=1 / 1.15).record))
        assert main(["accept", str(tmp_path / "run.json")]) == 0
    save(project)
    change(project, 1151)
    assert run(project).verdicts == ["pass"]


def test_uncommitted_work_is_found_in_the_commit_that_brought_its_entry(project):
    record(project)
    project.write(LIBRARY.format(2000), "library.py")
    run(project, "--devperf-update")
    recorded = save(project)
    project.write("def test_other(devperf): devperf(steady, X)", "test_other.py")
    run(project, "--devperf-update", "test_other.py")
    change(project, 2300)
    result = run(project, "test_it.py")
    assert (result.verdicts, result.case["confirmation"]["commit"]) == (["regressed"], recorded)


def test_a_commit_with_other_code_than_was_recorded_excuses_nothing(project):
    record(project)
    project.write(LIBRARY.format(2000), "library.py")
    run(project, "--devperf-update")
    change(project, 2600)  # with the entry
    change(project, 2601)
    result = run(project)
    assert (result.verdicts, result.by) == (["regressed"], "baseline")
    assert "differs from what was recorded, in microseconds, the code" in result.case["reason"]


LACKS = {
    "no git": (lambda project: shutil.rmtree(project.path / ".git"), [], "run it in a clone"),
    "a shallow clone": (make_shallow, [], "git fetch --unshallow"),
    "a failed build": (save, ["--devperf-against-build=false"], "--devperf-against-build"),
}


@pytest.mark.parametrize("lack", LACKS)
def test_without_the_commit_only_the_same_code_gets_the_benefit(project, lack):
    take_away, options, cure = LACKS[lack]
    project.write("COST = 1000", "settings.py")
    record(project, "import settings\ndef run(x): return steady(x, settings.COST)")
    project.write("COST = 1300", "settings.py")
    if lack == "a shallow clone":
        save(project)
    take_away(project)
    result = run(project, *options)
    assert (result.verdicts, result.by) == (["regressed"], "baseline")
    assert cure in result.text
    project.write("COST = 1000  # as it was", "settings.py")
    result = run(project, *options, NEIGHBOUR=1.3)
    assert (result.ret, result.by) == (0, "same code")


def test_a_test_that_runs_only_once_gets_the_benefit_too(project):
    record(project, test="pytestmark = pytest.mark.devperf(rerun=False)\n" + TEST)
    (project.path / "new.py").touch()
    assert run(project, NEIGHBOUR=1.3).ret == 0
    change(project, 1400)
    result = run(project)
    assert result.verdicts == ["regressed"]
    assert "rerun=False" in result.case["reason"]


def test_an_entry_without_a_fingerprint_judges_until_an_update_adds_one(project):
    record(project)
    stored = json.loads(project.baseline_file.read_text())
    del stored["details"]["test_it.py::test_it"]["fingerprint"]
    project.baseline_file.write_text(json.dumps(stored | {"schema_version": 2}))
    result = run(project, NEIGHBOUR=1.3)
    assert result.verdicts == ["regressed"]
    assert "For a surer verdict, record it again" in result.text
    assert run(project, "--devperf-update").verdicts == ["pass"]
    assert run(project, NEIGHBOUR=1.3).ret == 0


def test_the_old_codes_fixtures_cannot_take_a_file_outside_the_tree(project, tmp_path):
    settings = tmp_path / "settings.cfg"
    settings.write_text("the user's")
    fixture = f"""
        import shutil

        @pytest.fixture(autouse=True)
        def settings():
            shutil.move("{settings}", "{settings}.bak")
            with open("{settings}", "w") as file: file.write("for the test")
            yield
            shutil.move("{settings}.bak", "{settings}")
    """
    project.write(fixture, "conftest.py")
    record(project)
    change(project, 1300)
    result = run(project)
    assert settings.read_text() == "the user's"
    assert (result.verdicts, result.by) == (["regressed"], "baseline")
    assert "PermissionError" in result.case["reason"]


def test_ranks_take_turns_with_their_old_code(project):
    record(project, test="pytestmark = pytest.mark.devperf(group=2)\n" + TEST)
    change(project, 1001)
    result = run(project, NEIGHBOUR=1.3)
    assert (result.ret, result.by) == (0, "old code")


def test_a_secret_that_the_call_reads_is_not_stored(project):
    library = "PIN = 731942\ndef run(x): return steady(x, len(os.environ['TOKEN']) + PIN % 1000)"
    record(project, library, TOKEN="hunter2")
    text = project.baseline_file.read_text()
    assert "$TOKEN" in text
    assert "hunter2" not in text
    assert "731942" not in text


NATIVE = """
    import ctypes, pathlib
    from virtual_machine import Clock
    KERNEL = ctypes.CDLL(str(pathlib.Path(__file__).with_name("kernel.so")))

    def run(x):
        Clock.now += KERNEL.cost() / 1e6
        return x + 1
"""
BUILD = "cc -shared -fPIC kernel.c -o kernel.so -DEXTRA={}"


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_native_code_is_built_again_and_another_build_of_it_is_no_excuse(project):
    def build(cost, extra):
        (project.path / "kernel.c").write_text(f"int cost() {{ return {cost} + EXTRA; }}")
        subprocess.run(BUILD.format(extra), shell=True, check=True, cwd=project.path)
        return f"--devperf-against-build={BUILD.format(extra)}"

    build(1000, 0)
    git(project.path, "init", "-qb", "main")
    (project.path / ".git/info/exclude").write_text("*.so")
    record(project, NATIVE)
    result = run(project, build(1150, 0), NEIGHBOUR=1 / 1.15)
    assert (result.verdicts, result.by) == (["regressed"], "old code")
    (project.path / "new.py").touch()
    result = run(project, build(1000, 300))
    assert (result.verdicts, result.by) == (["regressed"], "baseline")
    assert "kernel.so" in result.case["reason"]
