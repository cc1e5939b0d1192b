"""Training scripts and ordinary tests are gated as they stand."""

import subprocess
import sys

from gpu_projects import H100
from repositories import commit

CPU = "--devperf-target=cpu"
SCRIPT = "--devperf-script=train.py"
TRAIN = """\
import os, sys, torch, torch.distributed as dist

device = "cuda" if torch.cuda.is_available() else "cpu"
width = int(sys.argv[1]) if sys.argv[1:] else 256
model = torch.nn.Linear(width, width, device=device)
if "RANK" in os.environ:
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters())

def loss_of(x):
    return model(x).square().mean()

for step in range(5):
    loss_of(torch.ones(width, width, device=device)).backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.save(model.bias if "RANK" not in os.environ else step, "last.pt")
"""
SLOWER = TRAIN.replace("model(x)", "model(model(x))")


def test_a_scripts_third_step_is_gated_and_its_files_are_left(project):
    project.write(TRAIN, "train.py", header="")
    project.write("the user's", "last.pt", header="")
    [case] = project.run(CPU, SCRIPT, "--devperf-update").cases
    assert case["counts"]["flops"] == 2 * 2 * 256**3
    project.write(SLOWER, "train.py", header="")
    result = project.run(CPU, SCRIPT, process="new")
    assert (result.ret, result.verdicts, "train.py:12" in result.text) == (1, ["regressed"], True)
    assert (project.path / "last.pt").read_text() == "the user's"


def test_a_script_makes_its_own_group(project):
    project.write(TRAIN, "train.py", header="")
    [case] = project.run(CPU, SCRIPT, "--devperf-script-group=8").cases
    assert case["counts"]["collectives"]["allreduce"]["bytes"] == 4 * 257 * 256


def test_a_paired_run_on_a_gpu_target(gpu):
    gpu.write(TRAIN, "train.py", header="")
    commit(gpu)
    gpu.write(SLOWER, "train.py", header="")
    options = "--devperf-script-args=4096", "--devperf-script-group=16", "--devperf-against=main"
    result = gpu.run(H100, SCRIPT, *options)
    assert (result.verdicts, "train.py:12" in result.text) == (["regressed"], True)
    assert not (gpu.path / "last.pt").exists()


FAULTS = {
    "data.bin": ("optimizer =", "open('data.bin'); optimizer ="),
    "it exited with 'no data'": ("optimizer =", "sys.exit('no data'); optimizer ="),
    "it measured nothing": ("optimizer =", "sys.exit(); optimizer ="),
    "it asks for input": ("optimizer =", "input('Go on?'); optimizer ="),
    "it made 2 optimizer steps, and step 3 is the case": ("range(5)", "range(2)"),
    "it made no optimizer step, and 5 backward passes": ("optimizer.step()", "pass"),
}


def test_a_script_with_no_such_step_says_why(project):
    for number, change in enumerate(FAULTS.values()):
        project.write(TRAIN.replace(*change), f"train{number}.py", header="")
    scripts = (f"--devperf-script=train{number}.py" for number in range(len(FAULTS)))
    result = project.run(CPU, *scripts, process="new")
    assert (result.ret, set(result.verdicts), "Traceback" in result.text) == (1, {"error"}, False)
    for message, case in zip(FAULTS, result.cases, strict=True):
        assert message in case["reason"]


def test_a_script_that_hangs_is_stopped(project):
    project.write("import threading; threading.Event().wait()", "train.py", header="")
    [case] = project.run(CPU, SCRIPT, "--devperf-timeout=1").cases
    assert (case["verdict"], "and then none for 1 s" in case["reason"]) == ("error", True)


def test_a_timed_run_refuses_a_step(project):
    project.write("open('log', 'w').close()\n" + TRAIN, "train.py", header="")
    project.write("def test_it(devperf): devperf.configure(step=2); devperf(print)")
    result = project.run("--devperf", SCRIPT, "test_it.py")
    assert result.verdicts == ["error", "error"]
    assert all("Gate it on a target" in case["reason"] for case in result.cases)
    assert not (project.path / "log").exists()
    assert project.run("--devperf-whole-tests").ret == 4


def test_whole_tests(project):
    project.write(
        """
        @pytest.fixture
        def weights(): return X.T @ X

        @pytest.mark.parametrize("rows", [8, 256])
        def test_plain(weights, rows, tmp_path):
            for _ in range(int(os.environ["TIMES"])):
                torch.testing.assert_close((X[:rows] @ weights).amax(), torch.tensor(262144.0))

        def test_measuring(devperf): devperf(torch.exp, X)
        """
    )
    options = CPU, "--devperf-whole-tests"
    result = project.run(*options, "--devperf-update", TIMES=1)
    assert [case["counts"]["flops"] for case in result.cases] == [2**24, 2**29, 0]
    assert project.run(*options, TIMES=2).verdicts == ["regressed", "regressed", "pass"]


def test_predict_compares_targets(gpu):
    gpu.write(TRAIN, "train.py", header="")
    command = [sys.executable, "-m", "pytest_devperf", "predict", "--target=h100,t4"]
    lines = subprocess.check_output([*command, "train.py", "32768"], text=True).splitlines()
    assert lines[0] == "train.py, step 3: predicted, and not measured"
    assert [(line.split()[0], line.split()[-1]) for line in lines[3:5]] == [
        ("h100", "yes"),
        ("t4", "no"),
    ]
    assert any(line.endswith("8 GiB  optimizer state") for line in lines)
    assert len(lines) <= 24
    assert not (gpu.path / "last.pt").exists()


def test_real_ranks_refuse_a_case_for_each(project):
    project.write("""
        @pytest.mark.devperf(group=2, ranks=[0, 1])
        def test_it(devperf): devperf(torch.exp, X)
    """)
    result = project.run("--devperf-target=cpu")
    assert (result.ret, "Gate it on a GPU target" in result.text) == (1, True)
