"""The device fixtures, the checks beside speed, and a vendor's device."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import forked
import pytest
import torch

ROOT = Path(__file__).parents[2]


def test_a_streams_error_belongs_to_its_test_and_no_thread_outlives_the_run(project):
    project.write("""
        def test_forgets(stream): stream.launch(lambda: 1 / 0)
        def test_next(stream, streams):
            assert stream is streams["compute"]
            stream.synchronize()
    """)
    before = set(threading.enumerate())
    project.run().assert_outcomes(passed=2, errors=1)
    assert set(threading.enumerate()) <= before


def test_the_memory_gate(project):
    project.write("""
        def test_it(devperf):
            devperf(lambda x: steady(x.repeat(int(os.environ.get("COPIES", 1)), 1)), X)
    """)
    assert project.run("--devperf-update").cases[0]["peak_memory_bytes"] >> 20 == 2
    assert project.run("--devperf-memory-tolerance=101", COPIES=2).verdicts == ["pass"]
    [case] = project.run("--devperf", COPIES=2).cases
    assert case["verdict"] == "regressed"
    assert "peak memory grew from 2 MiB to 4 MiB" in case["reason"]
    assert project.run("--devperf-memory-tolerance=10", "--devperf-update", COPIES=2).ret == 0
    assert project.run("--devperf-memory-tolerance=10", COPIES=2).verdicts == ["pass"]


def test_a_loss_of_overlap_fails_though_the_time_is_the_same(project):
    project.write("""
        import threading
        from pytest_devperf import Step

        def step():
            in_series = threading.current_thread() is threading.main_thread()
            spend(float(os.environ.get("SERIAL", 2000)) if in_series else 1000)

        @pytest.mark.devperf(rerun=False)
        def test_it(devperf):
            assert devperf.pipeline([Step(step, stream="h2d")]).plan.steps[0].stream == "h2d"
    """)
    assert project.run().ret == 0
    assert "overlap saves 50% of 2 ms" in project.run("--devperf-update").text
    [case] = project.run("--devperf", SERIAL=1000).cases
    assert (case["verdict"], case["change_pct"]) == ("regressed", 0)
    assert case["reason"] == "its overlap fell from 50% to 0% at best"


def test_a_graph_is_skipped_where_there_are_none(project):
    project.write("@pytest.mark.devperf(graph=True)\ndef test_it(devperf): devperf(kernel, X)")
    assert project.run("--devperf").verdicts == ["skipped"]


@pytest.fixture(scope="module")
def vendor(tmp_path_factory):
    """The environment of a user who has installed the example."""
    if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch has no Python backend for PrivateUse1")
    folder = tmp_path_factory.mktemp("vendor")
    source = shutil.copytree(ROOT / "examples/vendor_device", folder / "source")
    install = ["install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "pip", *install, f"--target={folder / 'site'}", source], check=True
    )
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    return inherited | forked.FEWER_PLUGINS | {"PYTHONPATH": str(folder / "site")}


def run(environment, folder, *arguments):
    done = forked.run(*arguments, folder=folder, env=environment)
    assert done.returncode == 0
    return done.output


def test_a_vendors_device_meets_the_contract(vendor):
    output = run(
        vendor,
        ROOT,
        "pytest",
        "tests/devices/contract",
        "-q",
        "-k",
        "toy and not llm",
        "-p",
        "no:cacheprovider",
    )
    assert int(output.splitlines()[-1].partition(" passed")[0]) > 400


def test_a_vendors_devices_get_operators_reports_and_baselines(vendor, tmp_path):
    (tmp_path / "test_it.py").write_text("""
import pytest, torch
@pytest.mark.parametrize("name", ["exp", "host2device"])
def test_it(devperf, device_context, name):
    devperf.op(name, [[256, 1024]], "float32")
    x = torch.ones(1 << 18, device=device_context.device)
    devperf.configure(name="in place")
    assert (devperf(torch.Tensor.mul_, x, 2) == 2).all()

def test_peer_to_peer(devperf, device_context):
    other = torch.zeros(4, device="toy:1")
    device_context.copy(other, torch.ones(4, device=device_context.device))
    assert other.sum() == 4
""")
    options = ["--devperf-device=toy:0,toy:1,cpu", "--devperf-processes=1", "--devperf-peak=50"]
    options.append("--devperf-tolerance=99")  # so that no real noise is too much to record
    output = run(vendor, tmp_path, "pytest", "--devperf-update", "--devperf-report=out", *options)
    assert "9 passed" in output
    assert (tmp_path / "out/TOY/exp/result-float32.json").exists()
    stored = json.loads((tmp_path / "baselines/toy-toy-one-2gib.json").read_text())["baselines"]
    assert list(stored)[:2] == ["test_it.py::test_it[exp]", "test_it.py::test_it[exp]::in place"]
    assert len(stored) == 4


def test_under_xdist_different_devices_work_in_parallel(vendor, tmp_path):
    (tmp_path / "test_it.py").write_text("""
import pathlib, time
def test_meets_the_other(devperf, device_context):
    devperf.op("exp", [[256, 1024]], "float32")
    pathlib.Path(f"busy{device_context.device.index}").touch()
    while len(list(pathlib.Path().glob("busy*"))) < 2:
        time.sleep(0.05)
""")
    options = ["--devperf-device=toy:0,toy:1", "--devperf-peak=50", "--timeout=120"]
    assert "2 cases: 2 new" in run(vendor, tmp_path, "pytest", "-n2", *options)


def test_a_vendors_ranks_each_get_a_device(vendor, tmp_path):
    (tmp_path / "test_it.py").write_text("""
import pytest
@pytest.mark.devperf(group=2)
def test_it(devperf, device_context, comm):
    assert str(device_context.device) == f"toy:{comm.rank}"
    devperf.op("allreduce", [[1024]], "float32")

def test_too_many(devperf):
    devperf.op("allreduce", [[1024]], "float32", group=3)
""")
    output = run(vendor, tmp_path, "pytest", "--devperf-device=toy", "--devperf-link-peak=1")
    assert "1 passed, 1 skipped" in output
    assert "it needs 3 devices" in output


def test_the_tool_lists_devices(vendor, tmp_path):
    devices = json.loads(
        run(vendor, tmp_path, "pytest_devperf", "devices", "--json", "--device=toy,cpu")
    )
    assert [device["device"] for device in devices] == ["toy:0", "cpu"]
    assert devices[0]["cache_bytes"] == {"L2": 4 << 20}
    assert all(device["memory_limit_gbps"] > 0 for device in devices)
