"""Gating on virtual GPUs, each run in a new process."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from gpu_projects import H100, leads
from repositories import commit

from pytest_devperf.runner import landlock

ROOT = Path(__file__).parents[2]
MODEL = """
    import os, torch

    def loss(weight, x):
        scores = x @ weight
        if os.environ.get("WIDEN"):
            scores = scores.float()
        if os.environ.get("LOG"):
            print(scores.sum().item())
        return scores.sum()
"""
TESTS = """
    import os, pytest, torch, torch.distributed as dist
    from model import loss

    def halves(*shape):
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

    def test_loss(devperf):
        devperf(loss, halves(4096, 32768), halves(8192, 4096))

    @pytest.mark.devperf(group=64)
    def test_reduce(devperf):
        def reduce(x):
            dist.all_reduce(x.float() if os.environ.get("WIDEN") else x)
        devperf(reduce, halves(1 << 24))
"""
KERNELS = """
    import os, torch, triton, triton.language as tl

    FAULT = os.environ.get("FAULT", "")

    @triton.jit
    def scale(x, out, FAULT: tl.constexpr):
        offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        if FAULT == "narrow":
            values = tl.load(x + 2 * offsets)
        else:
            values = tl.load(x + offsets)
        if FAULT == "float64":
            values = values.to(tl.float64) / 3
        if FAULT == "invalid":
            values = values + tl.arange(0, 1000)
        tl.store(out + offsets, values)

    @triton.jit
    def multiply(a, c, size, K: tl.constexpr):
        rows = tl.arange(0, 64)
        total = tl.zeros((64, 64), tl.float32)
        for first in range(0, size, K):
            k = first + tl.arange(0, K)
            left = tl.load(a + rows[:, None] * size + k[None, :])
            total += tl.dot(left, tl.load(a + k[:, None] * size + rows[None, :]))
        tl.store(c + rows[:, None] * size + rows[None, :], total)

    def test_scale(devperf):
        x, out = torch.empty(2, 1 << 22, device="cuda").unbind()
        devperf(lambda: scale[(1024,)](x, out, FAULT))

    def test_multiply(devperf):
        a, c = torch.empty(2, 1024, 1024, device="cuda", dtype=torch.float16).unbind()
        devperf(lambda: multiply[(1,)](a, c, 1024, 256 if FAULT == "large" else 32, num_stages=3))
"""


@pytest.fixture
def model(gpu):
    gpu.write(MODEL, "model.py", header="")
    gpu.write(TESTS, header="")
    return gpu


@pytest.fixture
def kernels(gpu):
    pytest.importorskip("triton")
    gpu.write(KERNELS, header="")
    return gpu


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("test_torch.py", "torch"),
        ("test_values.py", "torch"),
        ("test_memory.py", "torch"),
        ("test_refusals.py", "torch"),
        ("test_models.py", "transformers"),
        ("test_triton.py", "triton"),
        ("test_launches.py", "triton"),
        ("test_predictions.py", "torch"),
        ("test_steps.py", "torch"),
    ],
)
def test_on_the_virtual_gpu(gpu, name, needs):
    pytest.importorskip(needs)
    for file in ("conftest.py", name):
        shutil.copy(ROOT / "tests/virtual_gpu" / file, gpu.path)
    result = gpu.run(H100, "--tb=short")
    assert result.ret == 0
    assert "passed over" not in result.text


def test_it_conforms_to_torchs_database_of_operators(gpu):
    command = [sys.executable, "-m", "benchmarks.conformance"]
    scores = json.loads(subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1])
    for question, (right, asked) in scores.items():
        assert right / asked >= (0.998 if question.endswith("runs") else 0.97), question
    assert len(scores) == 6


def test_a_call_that_keeps_device_memory_leaks(gpu):
    gpu.write(
        """
        import os, pytest, torch

        @pytest.mark.parametrize("how", ["cycle", "list", "bounded"])
        def test_it(devperf, how):
            x, kept = torch.empty(1 << 24, device="cuda"), []
            def call():
                outputs = {"y": x.exp()}
                if os.environ.get("KEEP") and how == "cycle":
                    outputs["all"] = outputs
                elif os.environ.get("KEEP"):
                    kept.append(outputs)
                    del kept[: -8 if how == "bounded" else 0]
            devperf(call)
        """,
        header="",
    )
    gpu.run(H100, "--devperf-update")
    result = gpu.run(H100, "--devperf-checks=leak", KEEP=1)
    assert result.verdicts == ["regressed", "regressed", "pass"]


def test_a_model_is_gated_on_its_counts(model):
    assert model.run(H100, "--devperf-update").ret == 0
    stored = (model.path / "baselines/target-h100.json").read_text()
    assert str(model.path) not in stored
    assert json.loads(stored)["baselines"]["test_it.py::test_reduce"]["summary"].endswith(
        "sends 32 MiB"
    )

    result = model.run(H100, "--devperf-html=report.html", WIDEN=1)
    loss, reduce = result.cases
    assert (result.ret, result.verdicts) == (1, ["regressed"] * 2)
    assert "aten::to holds 1 GiB of float32 [8192, 32768] at model.py:7" in loss["reason"].replace(
        "_to_copy", "to"
    )
    assert (loss["peak_memory_bytes"] >> 20, loss["total_memory_bytes"] >> 20) == (1536, 1856)
    assert "of the h100's 78.61 GiB" in result.text
    assert "slower (predicted): all-reduce takes" in leads(result)[1][0]
    assert leads(result)[1][1] == "it starts at test_it.py:14"
    assert '"memory":{"now":[' in (model.path / "report.html").read_text()
    assert reduce["target"] == "h100"


def test_a_paired_run_can_accept_a_new_sync(model):
    commit(model)
    model.write(MODEL.replace('os.environ.get("LOG")', "True"), "model.py", header="")
    paired = H100, "--devperf-against=main", "--devperf-checks=syncs,no-work", "-k", "loss"
    result = model.run(*paired)
    assert (result.ret, leads(result)[0][1]) == (1, "new: aten::item at model.py:9")
    assert "Devperf-Accept: test_it.py::test_loss 2x" in result.text
    assert model.run(*paired, "--devperf-accept=*::test_loss 2x").ret == 0


def test_a_conftest_adds_a_target_and_what_doesnt_fit_it_is_an_error(model):
    model.write(
        """
        import dataclasses
        from pytest_devperf import TARGETS

        def pytest_devperf_targets():
            return [dataclasses.replace(TARGETS["l4"], name="tiny", memory_bytes=750 << 20)]
        """,
        "conftest.py",
        header="",
    )
    result = model.run("--devperf-target=l4,tiny", "--devperf-update", "-k", "loss")
    assert [(case["id"], case["verdict"]) for case in result.cases] == [
        ("test_it.py::test_loss[l4]", "new"),
        ("test_it.py::test_loss[tiny]", "error"),
    ]
    assert leads(result)[1][0] == "memory: it needs 832 MiB, and the tiny has 512 MiB for tensors"
    assert [path.name for path in model.path.glob("baselines/*")] == ["target-l4.json"]


def test_what_a_test_raises_still_fails_it(gpu):
    gpu.write(
        """
        import torch

        def test_shape(devperf):
            assert devperf(torch.sin, torch.ones(1 << 20, device="cuda")).shape == (1,)

        def test_operator(devperf):
            devperf(torch.Tensor.to_sparse, torch.ones(1024, 1024, device="cuda"))
        """,
        header="",
    )
    result = gpu.run(H100)
    result.assert_outcomes(failed=2)
    assert result.verdicts[1] == "error"
    assert "_to_sparse" in result.cases[1]["reason"]
    assert "test_it.py:8" in result.cases[1]["reason"]


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ([H100], {"CXX": "no-such-compiler"}, "needs a C++ compiler, and there is no no-such"),
        ([H100], {"CXX": "false"}, "can't be built with false"),
        (["--devperf-target=h10"], {}, "h100"),
    ],
)
def test_a_run_that_cant_start_says_why(model, arguments, variables, message):
    empty = {"DEVPERF_CACHE_DIR": model.path / "cache"} if variables else {}
    result = model.run(*arguments, **empty, **variables)
    assert (result.ret, message in result.text, "Traceback" in result.text) == (4, True, False)


def test_it_needs_no_triton(model):
    model.write('import sys; sys.modules["triton"] = None', "hide.py", header="")
    assert model.run("-p", "hide", H100, "--devperf-suite=smoke").ret == 0


def test_worse_machine_code_fails_with_its_line(kernels):
    assert kernels.run(H100, "--devperf-update").ret == 0
    result = kernels.run(H100, "-k", "scale", "--devperf-markdown=summary.md", FAULT="narrow")
    assert leads(result) == [
        ["kernel: in scale, a load narrowed from 128 to 32 bits on h100", "see test_it.py:10"]
    ]
    assert "| scale | h100 |" in (kernels.path / "summary.md").read_text()
    result = kernels.run(H100, FAULT="float64")
    assert leads(result)[0] == [
        "kernel: scale now has float64 arithmetic on h100",
        "see test_it.py:14",
    ]
    assert "kernel: its machine code is identical" in [
        each["reason"] for each in result.cases[1]["findings"]
    ]


def test_a_kernel_that_doesnt_fit_or_compile_fails_without_a_baseline(kernels):
    result = kernels.run(
        "--devperf-target=h100,l4", "--devperf-update", "-k", "multiply", FAULT="large"
    )
    assert (result.ret, result.verdicts) == (1, ["new", "regressed"])
    assert "multiply doesn't fit on l4: it needs 131072 bytes of shared memory" in result.text
    result = kernels.run("--devperf-target=mi300x", FAULT="invalid")
    assert (result.ret, result.verdicts) == (1, ["regressed", "new"])
    assert leads(result)[0][1] == "it is at test_it.py:16"


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [("os.abort()", "was killed by SIGABRT"), ("time.sleep(600)", "took over 8 s")],
)
def test_a_compiler_that_aborts_or_hangs_fails_one_case(kernels, mishap, cause):
    kernels.write(
        f"""
        import os, time, triton.compiler
        make_ir = triton.compiler.ASTSource.make_ir

        def broken(source, *args, **kwargs):
            if source.name == "multiply":
                {mishap}
            return make_ir(source, *args, **kwargs)

        triton.compiler.ASTSource.make_ir = broken
        """,
        "conftest.py",
        header="",
    )
    result = kernels.run(H100, "--devperf-timeout=8")
    assert (result.verdicts[1], len(result.cases)) == ("regressed", 2)
    assert f"the compiler {cause}" in result.cases[1]["reason"]


def test_a_script_gets_its_arguments(kernels):
    kernels.write(
        """
        import sys, torch, triton.testing
        from test_it import scale

        x = torch.empty(int(sys.argv[2]), device="cuda")
        triton.testing.do_bench(lambda: scale[(len(x) // 1024,)](x, x, ""))
        """,
        "bench.py",
        header="",
    )
    script = "--devperf-script=bench.py", "--devperf-script-args=--size 1048576", "-k", "bench"
    [case] = kernels.run(H100, *script).cases
    assert ([kernel["name"] for kernel in case["kernels"]], case["counts"]["operators"]) == (
        ["scale"],
        1,
    )


def test_the_comparison_with_a_real_gpu_counts_what_differs(kernels):
    cases = {case["id"]: case for case in kernels.run(H100, "-k", "scale").cases}
    other = json.loads(json.dumps(cases))
    other["test_it.py::test_scale"]["kernels"][0]["registers"] += 1
    code = "from benchmarks.targets.real import *; print(*comparison(*json.load(sys.stdin)))"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=ROOT, input=json.dumps([cases, other]), text=True
    )
    assert printed.endswith("4 of 5 figures are equal\n")


def test_under_another_triton_a_loss_is_no_verdict(kernels):
    kernels.run(H100, "--devperf-update", "-k", "scale")
    path = kernels.path / "baselines/target-h100.json"
    path.write_text(path.read_text().replace('"triton": "', '"triton": "0.'))
    result = kernels.run(H100, "-k", "scale", FAULT="narrow")
    assert (result.ret, result.verdicts) == (1, ["inconclusive"])
    assert "(triton 0." in result.text
    assert "--devperf-against" in result.text


def test_an_autotuner_is_judged_by_the_winner_on_the_real_gpu(kernels):
    kernels.write(
        """
        import torch, triton
        from test_it import multiply

        depths = [triton.Config({"K": depth}, num_stages=3) for depth in (32, 64, 512)]
        tuned = triton.autotune(depths, key=[])(multiply)

        def test_tuned(devperf):
            a = torch.empty(1024, 1024, device="cuda", dtype=torch.float16)
            devperf(lambda: tuned[(1,)](a, a, 1024))
        """,
        "test_tuned.py",
        header="",
    )
    [best] = kernels.run(H100, "--devperf-update", "test_tuned.py").cases[0]["kernels"]
    stored = json.loads((kernels.path / "baselines/target-h100.json").read_text())
    [details] = stored["details"].values()
    details["trace"]["choices"] = {"multiply": "K=64 num_warps=4 num_stages=3"}
    (kernels.path / "baselines/cuda-nvidia-h100-80gb-hbm3-132cu-79gib.json").write_text(
        json.dumps(stored)
    )
    [winner] = kernels.run(H100, "test_tuned.py").cases[0]["kernels"]
    assert winner["shared_bytes"] == 2 * best["shared_bytes"]


def test_a_damaged_cache_is_built_again(kernels, cache, tmp_path):
    [before] = kernels.run(H100, "-k", "scale").cases
    own = shutil.copytree(
        cache, tmp_path / "cache", ignore=shutil.ignore_patterns("torch*", "*.lock")
    )
    for file in (*own.glob("*.so"), *own.glob("kernels/*.json")):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    [after] = kernels.run(H100, "-k", "scale", DEVPERF_CACHE_DIR=own).cases
    assert after["kernels"] == before["kernels"]


SAVING = """
    import ctypes, os, pathlib, pytest, torch
    from pytest_devperf import tuned
    import library

    HERE = pathlib.Path(__file__).parent

    def test_it(devperf):
        weights = torch.load("last.pt").cuda()
        choose = tuned({"a": torch.exp, "b": torch.exp}, tune_on_miss=True, write_at_exit=True)
        result = devperf(choose, weights)
        (HERE / "runs" / "first").mkdir(parents=True, exist_ok=True)
        cache = pathlib.Path("~/.tuner").expanduser()
        cache.mkdir(exist_ok=True)
        for file in ("last.pt", HERE / "runs/first/a.pt", cache / "times.pt", library.FILE):
            torch.save(result, file)
        assert pathlib.Path("~/notes.txt").expanduser().read_text() == "the user's"
        pathlib.Path(os.environ["HF_HUB_CACHE"], "model").write_text("downloaded")
        pathlib.Path("report.txt").write_text("another plugin's")

    def test_native_code(devperf):
        devperf(torch.exp, torch.ones(4, device="cuda"))
        real = bytes.fromhex(os.environ["REAL"])
        assert ctypes.CDLL(None).open(real, os.O_WRONLY) == -1
        assert ctypes.CDLL(None).unlink(real) == -1
"""


def files_in(*folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return {file: file.read_bytes() for file in files}


@pytest.mark.skipif(
    not landlock.version(), reason="the home's files are linked only under Landlock"
)
@pytest.mark.parametrize("arguments", [(), ("-n1",), ("--devperf-target=h100,l4",)], ids=str)
def test_nothing_made_up_outlives_the_run(gpu, tmp_path, arguments):
    import torch

    gpu.write(SAVING, header="")
    gpu.write("FILE = __file__ + '.pt'", "src/library.py", header="")
    torch.save(torch.ones(1 << 20), gpu.path / "last.pt")
    (tmp_path / ".tuner").mkdir()
    for name in ("notes.txt", ".tuner/times.pt"):
        (tmp_path / name).write_text("the user's")
    before = files_in(gpu.path, tmp_path)
    options = "--devperf-update", "--junitxml=out/junit.xml", "--devperf-keep=report.txt"
    real = os.fsencode(gpu.path / "last.pt").hex()
    variables = {
        "HOME": tmp_path,
        "PYTHONPATH": gpu.path / "src",
        "REAL": real,
        "HF_HOME": tmp_path / "hf",
        "HF_HUB_CACHE": "",
    }
    result = gpu.run(H100, *options, *arguments, **variables)
    assert result.ret == 0
    assert "is dropped: last.pt, runs/first/a.pt, src/library.py.pt" in result.text
    after = files_in(gpu.path, tmp_path)
    assert {file: after[file] for file in before} == before
    new = {file.name for file in after.keys() - before.keys() if ".pytest_cache" not in file.parts}
    expected = {"target-h100.json", "junit.xml", "report.txt", "model", "stdout", "stderr"}
    assert new - {"target-l4.json"} == expected


def test_last_failed_and_pruning_work_through_the_copy(model):
    model.run(H100, "--devperf-update")
    assert model.run(H100, LOG=1).verdicts == ["regressed", "pass"]
    assert model.run(H100, "--lf").verdicts == ["pass"]
    model.write(TESTS.replace("test_reduce", "reduce"), header="")
    assert model.run(H100, "--devperf-prune", str(model.path / "test_it.py")).ret == 0
    stored = json.loads((model.path / "baselines/target-h100.json").read_text())
    assert list(stored["baselines"]) == ["test_it.py::test_loss"]


def test_only_an_assert_on_made_up_values_is_passed_over(gpu):
    gpu.write(
        """
        import pytest, torch

        X = torch.rand(1024, 1024)

        def check(y, rows):
            assert y.shape[0] == rows
            torch.testing.assert_close(y, X.exp())

        def test_passes_before_its_case(devperf):
            torch.testing.assert_close(X.cuda().exp().cpu(), X.exp())
            devperf(torch.exp, X.cuda())

        def test_passes_between_its_cases(devperf):
            losses = []
            for name in ("first", "second"):
                devperf.configure(name=name)
                y = devperf(torch.exp, X.cuda())
                assert y.max() > 100
                losses.append(y.sum().item())
            assert losses[0] > losses[1]
            check(y.cpu(), 1024)
            with pytest.raises(AssertionError):
                check(y.cpu(), 1024)

        def test_fails_on_a_shape(devperf):
            y = devperf(torch.exp, X.cuda()).cpu()
            assert y.max() > 100
            assert y.shape == (1,)

        def test_fails_on_a_shape_in_a_helper(devperf):
            check(devperf(torch.exp, X.cuda()).cpu(), 1)

        def positive(y, count):
            assert count > 0

        def test_fails_on_a_helpers_real_argument(devperf):
            y = devperf(torch.exp, X.cuda()).cpu()
            positive(y, 0)

        def test_fails_on_real_values(devperf):
            assert devperf(torch.exp, X.cuda()).max() > 100
            assert torch.ones(4, device="cuda").sum() == 5
        """,
        header="",
    )
    result = gpu.run(H100, "-rA")
    outcomes = re.findall(r"^(PASSED|FAILED) test_it.py::test_(passes|fails)", result.text, re.M)
    assert sorted(outcomes) == [("FAILED", "fails")] * 4 + [("PASSED", "passes")] * 2
    assert "test_it.py::test_passes_between_its_cases::second" in [c["id"] for c in result.cases]
    assert "This test has read made-up values at test_it.py:" in result.text


def test_what_a_guess_decides_is_counted_in_full_or_not_judged(gpu):
    gpu.write(
        """
        import math, pytest, torch

        X = torch.randn(2048, 2048, device="cuda")

        def selecting(): return X[(X @ X)[:, 0] > 0.9] @ X
        def checking():
            loss = (X @ X).mean().item()
            if math.isnan(loss):
                X.sin()
            if loss > 1e6:
                raise OverflowError
            if loss > 0.1:
                print(loss)
            return X.sum().item() if X.is_cuda else X.cos()
        def branching():
            loss = (X @ X).mean().item()
            if loss > 100:
                X @ X
        def looping():
            error = 1e6
            while error > 100:
                error = (X @ X).max().item()
        def slicing(): return X[: int((X @ X).amax())] @ X
        def binning(): return (X @ X)[0].long().bincount()
        def selecting_nothing(): return X[(X @ X)[:, 0] > 100] @ X

        CALLS = selecting, selecting_nothing, checking, branching, looping, slicing, binning

        @pytest.mark.parametrize("call", CALLS)
        def test_call(devperf, call): devperf(call)

        def test_before_the_case(devperf): devperf(torch.exp, binning())
        """,
        header="",
    )
    result = gpu.run(H100, "--devperf-update")
    assert (result.ret, result.verdicts) == (1, ["new"] * 3 + ["inconclusive"] * 5)
    assert {case["counts"]["flops"] for case in result.cases[:2]} == {2 * 2 * 2048**3}
    lines = [re.search(r"at test_it.py:(\d+);", case["reason"])[1] for case in result.cases[3:]]
    assert lines == ["18", "22", "24", "25", "25"]


def test_a_native_operator_without_a_formula_is_judged_only_while_it_stays_the_same(gpu):
    gpu.write(
        """
        import os, torch
        from torch.utils.flop_counter import register_flop_formula

        torch.library.define("ours::mix", "(Tensor x) -> Tensor")
        torch.library.register_fake("ours::mix")(lambda x: torch.empty_like(x))
        if os.environ.get("FORMULA"):
            register_flop_formula(torch.ops.ours.mix)(lambda shape, out_shape: shape[0] ** 3)

        def test_it(devperf):
            rows = int(os.environ["ROWS"])
            devperf(lambda x: torch.ops.ours.mix(x[:rows]), torch.ones(4096, 4096, device="cuda"))
        """,
        header="",
    )
    assert gpu.run(H100, "--devperf-update", ROWS=4096).ret == 0
    assert gpu.run(H100, ROWS=4096).verdicts == ["pass"]
    [case] = gpu.run(H100, ROWS=2048).cases
    assert (case["verdict"], "ours::mix" in case["reason"]) == ("inconclusive", True)
    assert gpu.run(H100, "--devperf-update", ROWS=4096, FORMULA=1).ret == 0
    assert gpu.run(H100, ROWS=2048, FORMULA=1).verdicts == ["improved"]


SHARING = """
    import functools, pytest, torch

    def layers():
        with torch.device(DEVICE):
            return torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Dropout())

    def batch(): return torch.randn(64, WIDTH, device=DEVICE)

    class Cache:
        def __init__(self): self.keys = []

    GLOBAL, NAMES = layers(), []
    remembered = functools.cache(layers)
    doubled = torch.compile(lambda x: x + x, backend="eager")

    @pytest.fixture(scope="module")
    def model():
        yield layers()
        assert len(NAMES) == 2

    @pytest.fixture(scope="module")
    def optimizer(model): return torch.optim.Adam(model.parameters())

    @pytest.mark.parametrize("repeat", [1, 2])
    def test_gradients(devperf, model, repeat):
        NAMES.append(repeat)
        for name, each in {"fixture": model, "global": GLOBAL, "cached": remembered()}.items():
            devperf.configure(name=name)
            devperf(lambda x: each(x).sum().backward(), batch())

    def test_setting(devperf):
        torch.set_default_dtype(torch.float64)
        devperf(torch.ones, WIDTH, WIDTH, device=DEVICE)

    @pytest.mark.parametrize("rows", range(2, 12))
    def test_compiled(devperf, rows): devperf(doubled, batch()[:rows].clone())
"""
SHARING_MORE = """
    def test_step(devperf, model, optimizer):
        devperf(lambda x: (model(x).sum().backward(), optimizer.step()), batch())

    def test_inference(devperf, model): devperf(model.eval(), batch())

    @pytest.mark.parametrize("repeat", [1, 2])
    def test_cache(devperf, cache, repeat):
        devperf(lambda x: (cache.keys.append(x.exp()), torch.cat(cache.keys)), batch())

    @pytest.fixture(scope="module")
    def cache(): return Cache()
"""
SHUFFLING = """
    import os, random

    def pytest_collection_modifyitems(items):
        random.Random(os.environ["SEED"]).shuffle(items)
"""


@pytest.mark.parametrize(
    ("target", "device", "more"),
    [("cpu", "cpu", ""), ("h100", "cuda", SHARING_MORE)],
    ids=["cpu", "h100"],
)
def test_the_order_of_tests_changes_no_count(gpu, target, device, more):
    gpu.write(SHARING + more, header=f"DEVICE, WIDTH = {device!r}, 512\n")
    gpu.write(SHUFFLING, "conftest.py", header="")
    first = gpu.run(f"--devperf-target={target}", "--devperf-update", SEED=0)
    assert first.ret == 0

    def seen(result):
        counts = ("operators", "bytes", "flops")
        return {
            case["id"]: [case["peak_memory_bytes"], *(case["counts"][name] for name in counts)]
            for case in result.cases
        }

    for seed in (1, 2):
        other = gpu.run(f"--devperf-target={target}", SEED=seed)
        assert (other.ret, set(other.verdicts)) == (0, {"pass"})
        assert seen(other) == seen(first)


def test_both_work_from_a_plain_program(gpu):
    program = """
        import sys, torch
        from pytest_devperf import virtual_gpu

        virtual_gpu.install("h100")
        x, graph = torch.randn(8192, 8192, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x @ x

        from pytest_devperf.counting import count

        steps = []
        step = count(lambda log, scale: (log.append(scale), (x @ x).sum().item()), steps, scale=2)
        print(step.flops, step.syncs, steps, count(graph.replay).flops, "pytest" in sys.modules)
        before = torch.cuda.memory_allocated()
        count(torch.sin, x.clone())
        held = torch.cuda.memory_allocated() - before
        print(step.peak_memory_bytes >> 20, step.predicted.bound, held)
        virtual_gpu.install("l4")
    """
    ended = gpu.pytester.runpython(gpu.write(program, "program.py", header=""))
    assert ended.outlines == [f"{2 * 8192**3} 1 [2] {2 * 8192**3} False", "256 compute 0"]
    assert "has a GPU in use already" in ended.errlines[-1]
