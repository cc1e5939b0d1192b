"""What a reviewer reads of a failure, wherever that is."""

import json
import re
import shlex

import pytest
from repositories import commit

MODEL = """
    import copy
    layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4)))
    settings = {str(number): [number] for number in range(300)}

    @torch.no_grad()
    def last_token(x):
        spend(1000 * float(os.environ.get("SLOWDOWN", 1)))
        if os.environ.get("COPY"):
            copy.deepcopy(settings)
        if os.environ.get("WIDE"):
            x.t().contiguous()
        return layers(x if os.environ.get("UNCACHED") else x[-1:])[-1]

    def test_last(devperf):
        devperf(last_token, torch.ones(256, 256))
"""


@pytest.fixture
def model(project):
    project.write(MODEL)
    project.run("--devperf-update", WHERE=1)
    return project


def test_the_first_two_lines_give_the_cause_and_the_place(model):
    result = model.run("--devperf", UNCACHED=1, SLOWDOWN=2.7, COLUMNS=100)
    result.stdout.fnmatch_lines(
        [
            "last_token regressed: 2.7× slower: 256 times the FLOPs",
            "  aten::linear went from [[]1, 256[]] to [[]256, 256[]] at test_it.py:16",
        ],
        consecutive=True,
    )
    before, now = map(float, re.search(r"compute +([\d.e-]+)% +([\d.e-]+)%", result.text).groups())
    assert now / before == pytest.approx(256 / 2.7, rel=0.01)
    own = result.outlines[next(n for n, line in enumerate(result.outlines) if "FAILURES" in line) :]
    assert [line for line in own if len(line) > 100 and "generated" not in line] == []
    assert not re.search("Name [(]time|process 2", result.text)


def test_time_is_blamed_only_on_a_line_whose_counts_moved(model):
    result = model.run("--devperf", COPY=1, SLOWDOWN=3, WHERE=1)
    cause, place = result.cases[0]["reason"].split("; ")[:2]
    assert re.fullmatch(r"3× slower: \d+ times the Python calls", cause)
    assert place.endswith("test_it.py:13")
    assert set(re.findall(r"test_it.py:(\d+): ", result.text)) <= {"13"}


def test_a_memory_failure_names_the_operator_its_dtype_and_its_line(model):
    [case] = model.run("--devperf", WIDE=1).cases
    assert (
        case["reason"].split("; ")[1]
        == "aten::contiguous holds 256 KiB of float32 [256, 256] at test_it.py:15"
    )


def test_a_passing_case_says_in_a_line_that_its_counts_changed(model):
    result = model.run("--devperf", "--devperf-checks=no-memory", COPY=1)
    assert (result.ret, len(re.findall(r"\n    work: Python calls \d+ → ", result.text))) == (0, 1)


def test_the_correction_is_the_one_that_the_figures_show(model):
    result = model.run("--devperf", MACHINE=1.5, SLOWDOWN=2)
    assert "allowing for a machine 50% slower" in result.text
    result.stdout.re_match_lines([r"  latency +1.5 ms +3 ms"])


def test_a_comment_doesnt_tell_a_laptop_to_update_and_no_advice_starts_with_a_check(model):
    result = model.run("--devperf-markdown=summary.md", WIDE=1)
    comment = (model.path / "summary.md").read_text()
    assert ("devperf accept" in comment, "--devperf-update" in comment, "no-memory" in comment) == (
        True,
        False,
        False,
    )
    assert result.text.index("--devperf-update") < result.text.index("no-memory")


def test_annotations_are_on_the_guilty_line_from_the_top_of_the_repository(model, monkeypatch):
    commit(model)
    folder = model.path / "sub, folder"
    folder.mkdir()
    for name in ("test_it.py", "pytest.ini", "baselines"):
        (model.path / name).rename(folder / name)
    monkeypatch.chdir(folder)
    result = model.run("--devperf-gitlab=quality.json", WIDE=1, GITHUB_ACTIONS="true")
    [annotation] = (line for line in result.outlines if line.startswith("::error"))
    assert annotation.startswith(
        "::error file=sub%2C folder/test_it.py,line=15,title=test_it.py%3A%3A"
    )
    [issue] = json.loads((folder / "quality.json").read_text())
    assert issue["location"] == {"path": "sub, folder/test_it.py", "lines": {"begin": 15}}
    assert "::error" not in model.run("--devperf", GITHUB_ACTIONS="true").text


def test_the_suggested_command_keeps_the_projects_options_and_no_file_their_values(project):
    project.write(
        """
        def pytest_addoption(parser):
            parser.addoption("--token", required=True)
            parser.getgroup("own").addoption("--large", action="store_true")
        """,
        "conftest.py",
    )
    project.write("def test_it(devperf): devperf(kernel, X)")
    own = "--token=s3cret", "--large"
    project.run("--devperf-update", *own)
    files = "--devperf-markdown=a.md", "--devperf-html=a.html", "--junitxml=a.xml"
    result = project.run(*own, *files, SLOWDOWN=2)
    [command] = re.findall(r"pytest (--devperf-update.*)", result.text)
    assert shlex.split(command) == ["--devperf-update", *own, "test_it.py::test_it"]
    written = [json.dumps(result.record), *(path.read_text() for path in project.path.glob("a.*"))]
    assert ["s3cret" in text for text in written] == [False] * 4


def test_a_baselines_diff_is_a_few_lines_for_the_case_that_moved(project):
    project.write(
        "def test_a(devperf): devperf(kernel, X)\ndef test_b(devperf): devperf(steady, X)"
    )
    project.run("--devperf-update", SLOWDOWN=1.0)
    before = project.baseline_file.read_text().splitlines()
    project.run("--devperf-update", SLOWDOWN=2.0)
    after = project.baseline_file.read_text().splitlines()
    changed = [new for old, new in zip(before, after, strict=True) if old != new]
    assert [line.split('"')[1] for line in changed][:2] == ["latency_us", "utilization_pct"]
    assert len(changed) <= 4
    assert after.index(changed[-1]) > after.index(' "details": {') > after.index(changed[1])


def test_a_collective_counts_its_buffer_as_the_catalogue_does(project):
    project.write(
        """
        import torch.distributed as dist
        N = 1 << 18

        def test_catalogue(devperf):
            devperf.op("allgather", shapes=[[512, 1024]], dtype=torch.float32, group=2)

        @pytest.mark.devperf(group=2)
        def test_own(devperf):
            whole, share = torch.ones(2 * N), torch.ones(N)
            calls = {
                "allgather": (dist.all_gather, list(whole.chunk(2)), share),
                "alltoall": (dist.all_to_all_single, whole, whole.clone()),
                None: (dist.all_to_all_single, whole, whole.clone()),
            }
            for kind, call in calls.items():
                devperf.configure(name=str(kind), collective=kind)
                devperf(*call)
        """
    )
    cases = project.run("--devperf-link-peak=1", "--devperf-max-time=0.02").cases
    assert [case["row"]["Memory Size(MB)"] for case in cases] == [2] * 4


def test_a_script_that_starts_ranks_is_refused_with_its_cause(project):
    pytest.importorskip("triton")
    project.write("import triton.testing\ntorch.multiprocessing.spawn(print, nprocs=2)", "bench.py")
    [case] = project.run("--devperf-script=bench.py").cases
    assert case["reason"].startswith("it runs on several ranks, and a script is measured in one")


def test_a_profiler_that_lingers_never_runs_in_a_process_that_samples(project):
    project.write(
        """
        import virtual_machine
        from pytest_devperf.timing.engine import TimedCase
        virtual_machine.VirtualCpu.profiler_lingers = True

        def noting(name, method):
            def noted(*arguments):
                with open("log", "a") as log:
                    print(name, os.getpid(), file=log)
                return method(*arguments)
            return noted

        for name in ("block", "breakdown"):
            setattr(TimedCase, name, noting(name, getattr(TimedCase, name)))
        """,
        "conftest.py",
    )
    project.write("def test_it(devperf): devperf(kernel, X)")
    project.run("--devperf-update", process="new", WHERE=1)
    [case] = project.run("--devperf", process="new", WHERE=1, SLOWDOWN=2).cases
    entries = {tuple(line.split()) for line in (project.path / "log").read_text().splitlines()}
    profilers = {pid for name, pid in entries if name == "breakdown"}
    assert (len(profilers), {("block", pid) for pid in profilers} & entries) == (3, set())
    assert case["baseline"]["shares"]
    assert len(case["measurement"]["further_breakdowns"]) == 1
