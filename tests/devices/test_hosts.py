"""Hosts other than the one that runs these tests."""

import subprocess
import sys

import pytest
import torch

from pytest_devperf.devices import heap, host
from pytest_devperf.gc_pause import gc_paused
from pytest_devperf.units import MIB


def test_apple_silicon_has_its_fast_cores_cache(monkeypatch, tmp_path):
    answers = {"hw.l2cachesize": str(4 * MIB), "hw.perflevel0.l2cachesize": str(16 * MIB)}
    monkeypatch.setattr(host, "_sysctl", lambda name: answers.get(name, ""))
    monkeypatch.setattr(host, "_CPUS", tmp_path)
    assert host.cache_sizes.__wrapped__() == {2: 16 * MIB}


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_quota_bounds_the_cores(monkeypatch, tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host, "usable_cores", lambda: list(range(64)))
    assert host.core_budget() == cores


def test_tensors_are_counted_where_torch_allocates_past_glibc(monkeypatch):
    monkeypatch.setattr(heap, "_bytes_in_use", lambda: 0)
    monkeypatch.setattr(heap, "holds_tensors", heap.holds_tensors.__wrapped__)
    with gc_paused():
        before = heap.held_bytes()
        kept = [*torch.zeros(MIB, dtype=torch.uint8).chunk(2), torch.empty(9, device="meta")]
        assert heap.held_bytes() - before == MIB == 2 * kept[0].nbytes


def test_a_measured_collection_walks_the_objects_that_we_froze():
    program = """if True:
        import gc
        from pytest_devperf.gc_pause import freeze, gc_paused

        freeze()
        gc.collect()
        assert gc.get_freeze_count()
        with gc_paused():
            gc.collect()
        assert not gc.get_freeze_count()
    """
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_fork_server_preloads_modules_that_exist():
    # In a process of its own, since other tests tell a worker by these modules.
    program = """if True:
        import importlib.util
        from pytest_devperf.plugin.worker.fork_server import _ENGINE

        assert all(map(importlib.util.find_spec, _ENGINE))
    """
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
