"""On a GPU target the predicted time and the total memory decide."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from gpu_projects import H100, leads

TESTS = """
    import gc, os, pytest, torch, torch.distributed as dist

    CHANGED = bool(os.environ.get("CHANGED"))

    def halves(*shape):
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

    X = halves(8192, 8192)

    @pytest.mark.devperf(group=8)
    def test_overlap(devperf):
        def step(gradients):
            work = dist.all_reduce(gradients, async_op=True)
            if CHANGED:
                work.wait()
            X @ X
            work.wait()
        devperf(step, halves(1 << 26))

    @pytest.mark.devperf(group=64)
    def test_wider_group(devperf):
        devperf(dist.all_reduce, X, group=dist.new_group(list(range(64 if CHANGED else 8))))

    def test_alignment(devperf):
        devperf(lambda: X @ X.new_empty(8192, 8191 if CHANGED else 8192))

    def test_collection(devperf):
        devperf(lambda: (X @ X, CHANGED and gc.collect()))

    @pytest.mark.parametrize("checks", ["default", "default,syncs"])
    def test_one_wait(devperf, checks):
        devperf.configure(checks=checks)
        devperf(lambda: (X @ X @ X).sum().item() if CHANGED else (X @ X @ X).sum())

    @pytest.mark.parametrize("tolerance", [None, 5])
    def test_small_peak(devperf, tolerance):
        devperf.configure(memory_tolerance=tolerance)
        devperf(lambda x: (x @ X).float() if CHANGED else x @ X, halves(8, 8192))

    def test_atomics(devperf):
        index, rows = torch.zeros(64, device="cuda", dtype=torch.long), halves(64, 8192)
        devperf(lambda: X.index_add_(0, index, rows) if CHANGED else X.exp_())

    def test_speedup(devperf):
        devperf.configure(reference=torch.exp, min_speedup=0.9)
        devperf(lambda x: x.clone().exp() if CHANGED else x.exp(), X)
"""
KERNELS = """
    import os, torch, triton, triton.language as tl

    CHANGED = bool(os.environ.get("CHANGED"))
    X = torch.randn(8192, 8192, device="cuda")

    @triton.jit
    def copy(x, out, STEP: tl.constexpr, TAG: tl.constexpr = 0):
        at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(out + at, tl.load(x + STEP * at))

    @triton.jit
    def repeat(x, counts):
        for index in range(tl.load(counts).to(tl.int32)):
            tl.store(x + index, 0.0)

    def test_worse_code_in_a_small_kernel(devperf):
        devperf(lambda: (X @ X, copy[(64,)](X, X, 2 if CHANGED else 1)))

    def test_variants(devperf):
        devperf(lambda: [copy[(64,)](X, X, 1, tag * CHANGED) for tag in range(3)])

    def test_overrun(devperf):
        devperf(lambda: copy[(65536 + CHANGED,)](X, X, 1))

    def test_a_loop_over_a_guess(devperf):
        devperf(lambda: repeat[(1,)](X, X @ X) if CHANGED else X @ X)
"""


def test_what_a_user_would_notice_fails_with_its_cause(gpu):
    gpu.write(TESTS, header="")
    assert gpu.run(H100, "--devperf-update").ret == 0
    result = gpu.run(H100, "--devperf-profile=traces", CHANGED=1)
    overlap, wider, alignment, collection = ("; ".join(each) for each in leads(result)[:4])
    assert result.verdicts == [
        *["regressed"] * 4,
        *["pass", "regressed"] * 2,
        "pass",
        "regressed",
    ]
    assert "slower (predicted): " in overlap
    assert "of all-reduce is no longer hidden, since test_it.py:16 waits for it" in overlap
    assert "among 64 ranks on 8 nodes (was 8 ranks on 1 node)" in wider
    assert "aren't a multiple of 16 bytes" in alignment
    assert "gc.collect takes 150 ms at test_it.py:29" in collection
    assert "new: aten::item" in str(result.cases[4]["findings"])
    assert "it may be faster" in str(result.cases[8]["findings"])
    assert "speedup" in [f["check"] for f in result.cases[-1]["findings"] if f["verdict"] != "pass"]

    assert result.cases[0]["predicted"]["exposed_comm_us"] > 500
    [trace] = gpu.path.glob("traces/*overlap*")
    names = {event["name"] for event in json.loads(trace.read_text())["traceEvents"]}
    assert names == {"busy", "allreduce", "aten::mm"}


def test_an_entry_of_another_model_is_judged_by_its_counts(gpu):
    gpu.write(TESTS, header="")
    chosen = "-k", "alignment or overlap"
    gpu.run(H100, "--devperf-update", *chosen)
    path = gpu.path / "baselines/target-h100.json"
    path.write_text(path.read_text().replace('"model": "', '"model": "0'))
    gpu.write(TESTS.replace("8191 if CHANGED else 8192", "4096"), header="")
    result = gpu.run(H100, *chosen)
    assert result.verdicts == ["pass", "inconclusive"]
    assert "record it anew with --devperf-update" in result.text


def test_launches_are_judged_by_what_they_do(gpu):
    pytest.importorskip("triton")
    gpu.write(KERNELS, header="")
    assert gpu.run(H100, "--devperf-update").ret == 0
    result = gpu.run(H100, CHANGED=1)
    small, variants, overrun, guess = (str(case["findings"]) for case in result.cases)
    assert result.verdicts == ["pass", "regressed", "regressed", "inconclusive"]
    assert "narrowed" in small
    assert "variants" in variants
    assert ("outside" in overrun, "test_it.py:10" in overrun) == (True, True)
    assert "test_it.py:14" in guess


def test_the_fit_for_a_real_gpu_finds_a_slower_card(gpu):
    program = """
        import dataclasses
        from benchmarks.prediction.this_gpu import Model, fit, traced_samples
        from pytest_devperf import TARGETS

        model = Model(TARGETS["h100"])
        slower = Model(dataclasses.replace(model.target, constants={"product_half": 0.5}))
        samples = [s._replace(real_us=s.predicted_us(slower)) for s in traced_samples("h100")]
        print(fit(model, samples)["product_half"])
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert float(printed.split()[-1]) == pytest.approx(0.5, rel=0.03)
