"""What bounds a case, and the figure that it leads with."""

import json
import re

import pytest

SHEET = {"内存参数": {"内存": {"内存带宽(GB/s)": 10}}}
SHEET["算力参数"] = {
    "向量参数": {"FP32向量算力(TFLOPS)": 0.1},
    "张量参数": {"FP32张量算力(TFLOPS)": None},
}


def test_each_case_leads_with_what_bounds_it(project):
    (project.path / "sheet.json").write_text(json.dumps(SHEET), encoding="utf-8")
    project.write("""
        def test_compute(devperf):
            devperf(torch.nn.functional.linear, X, X)

        def test_memory(devperf):
            devperf(steady, X)

        def test_dispatch(devperf):
            devperf(steady, torch.ones(8))

        def test_views(devperf):
            devperf(lambda x: spend(1) or x.T[1:], X)

        def test_model(devperf):
            devperf.configure(tokens=256)
            devperf(torch.nn.Linear(1024, 8), X)
    """)
    result = project.run("--devperf-peak=sheet.json", "--devperf-max-time=0.05")
    bounds = [case["bound"] for case in result.cases]
    assert bounds == ["compute", "memory", "overhead", "overhead", "memory"]
    assert result.cases[0]["work"]["flops"] == 2 * 256 * 1024 * 256
    assert result.cases[0]["compute_utilization_pct"] == pytest.approx(134.2)
    assert result.cases[1]["compute_utilization_pct"] is None
    lines = [" ".join(line.split()) for line in result.outlines]
    shares = re.findall(r"[\d.]+% of .*", result.text)
    assert shares == ["134.2% of 0.1 TFLOP/s", "21.0% of 10 GB/s"]
    assert "256,000 tokens/s" in lines
    assert "suspicious" not in result.text


def test_flops_are_counted_through_attention_compiling_and_the_backward_pass(project):
    project.write("""
        Q = torch.ones(1, 2, 64, 32)

        def test_attention(devperf):
            devperf(torch.nn.functional.scaled_dot_product_attention, Q, Q, Q)

        def test_compiled(devperf):
            devperf.configure(mode="backward")
            devperf(torch.compile(lambda a, b: a @ b.T, backend="aot_eager"), X[:8], X[8:16])

        def test_autocast(devperf):
            with torch.autocast("cpu"):
                devperf(torch.mm, Q[0, 0], Q[0, 0].T)
    """)
    result = project.run("--devperf-max-time=0.05", "-Wignore")
    flops = [case["work"]["flops"] for case in result.cases]
    assert flops == [2 * 2 * 2 * 64 * 64 * 32, 2 * 2 * 8 * 1024 * 8, 2 * 64 * 32 * 64]
    assert [case["compute_limit"]["dtype"] for case in result.cases][1:] == ["float32", "bfloat16"]


def test_a_step_on_ranks_counts_what_it_sends(project):
    project.write("""
        pytestmark = pytest.mark.devperf(group=2)

        def test_step(devperf):
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512, bias=False))
            devperf(lambda x: model(x).sum().backward(), torch.randn(2, 512))

        def test_collective(devperf):
            devperf(torch.distributed.all_reduce, torch.zeros(1 << 10))
    """)
    result = project.run("--devperf-link-peak=1", "--devperf-max-time=0.05")
    assert [case["work"]["read_bytes"] for case in result.cases] == [1 << 20, 4 << 10]
    assert [c["measurement"]["description"]["whole_step"] for c in result.cases] == [True, False]


def test_the_limit_is_measured_before_a_test_holds_memory_and_only_if_needed(project):
    ini = project.path / "pytest.ini"
    ini.write_text(ini.read_text().replace("devperf_peak = 10", ""))
    project.write("""
        @pytest.fixture
        def model():
            print("the model is built")

        def test_it(devperf, model):
            devperf(kernel, X)
    """)
    recording = project.run("--devperf-update", "-s").text
    assert recording.index("measuring the memory") < recording.index("the model is built")
    assert "measuring the memory" not in project.run("--devperf", "-s").text
