"""A rank's life under NCCL's rules, on the simulated device."""

import os
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from simulated_device import SimulatedDevice
from strict_nccl import StrictNccl

from pytest_devperf.devices.ranks import world as world_module
from pytest_devperf.devices.ranks.world import World, has_backend
from pytest_devperf.errors import is_unsupported
from pytest_devperf.plugin.ranks.follower import Follower
from pytest_devperf.runner.workers.group import _culprits
from pytest_devperf.runner.workers.messages import Ended
from pytest_devperf.runner.workers.protocol import Stack


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    return os.environ


@pytest.fixture
def rank(monkeypatch):
    device = SimulatedDevice(collectives="nccl", index=3)
    world, nccl = World(dist.HashStore(), 0, 1, 1, timeout=30), StrictNccl(monkeypatch, device)
    world.join(1, device)
    yield SimpleNamespace(world=world, device=device, nccl=nccl)
    world.leave()


def test_a_rank_works_on_its_own_device(rank):
    assert (rank.device.gpu.current_index, rank.nccl.device_id.index) == (3, 3)


def test_a_rank_leaves_alone_even_while_a_traceback_holds_a_graph(rank):
    replay = rank.device.captured(lambda: rank.device.gpu.kernel(1e-3))
    rank.world.leave()
    assert (dist.is_initialized(), callable(replay)) == (False, True)
    rank.world.join(1, rank.device)
    assert rank.device.time(rank.device.captured(lambda: rank.device.gpu.kernel(1e-3))) > 0


def test_a_failure_is_posted_before_the_group_ends(rank, monkeypatch):
    posted, store = [], rank.world.store
    with monkeypatch.context() as patch:
        patch.setattr(rank.world, "leave", lambda: posted.append(store.check(["done/-1/0"])))
        Follower(rank.world).send(Ended("failed", "why"))
    assert posted == [True]


def test_under_torchrun_a_time_out_ends_the_group_and_not_the_process(
    rank, environment, monkeypatch
):
    environment["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "1"  # as torchrun sets it
    monkeypatch.setattr(dist, "rendezvous", lambda *a, **k: iter([(dist.HashStore(), 0, 2)]))
    World.of_torchrun(30)
    assert environment["TORCH_NCCL_ASYNC_ERROR_HANDLING"] == "2"
    assert rank.world.patience > 30 + 60


@pytest.mark.parametrize(
    ("platform", "name"), [("darwin", "lo0"), ("win32", "Loopback Pseudo-Interface 1")]
)
def test_the_loopback_has_the_name_that_gloo_knows(
    environment, monkeypatch, tmp_path, platform, name
):
    monkeypatch.setattr(world_module, "sys", SimpleNamespace(platform=platform))
    World.of_workers(tmp_path, 0, 1, 30)
    assert environment["GLOO_SOCKET_IFNAME"] == name


def test_a_backend_that_this_build_lacks():
    assert (has_backend("gloo"), has_backend("")) == (True, False)
    assert has_backend("nccl") == dist.is_nccl_available()


def test_a_dtype_that_nccl_lacks_is_a_skip():
    assert is_unsupported(TypeError(f"Unconvertible NCCL type {torch.int16}"))


@pytest.mark.parametrize(
    ("places", "blamed"),
    [
        ([("torch/cuda/streams.py", 9), ("comm/group_device.py", 8), ("test_it.py", 9)], [1]),
        ([("torch/cuda/streams.py", 9), ("test_it.py", 9), ("torch/cuda/__init__.py", 9)], [1]),
        ([("torch/cuda/streams.py", 9)] * 3, [0, 1, 2]),
    ],
)
def test_of_silent_ranks_the_one_that_is_behind_is_blamed(places, blamed):
    stacks = {rank: Stack((), *place) for rank, place in enumerate(places)}
    assert _culprits(list(stacks), stacks) == blamed
