"""The same random numbers in every run on a target, since counts may depend on them."""

import random
import zlib

import numpy as np
import pytest
import torch

from ..compat import virtual_gpu


class Seeding:
    """Seeds before each file, fixture and test, so that none depends on which others run."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            _seed("a file")

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> None:
        _seed(f"the fixture {request.fixturename}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        _seed("a test")


def _seed(name: str) -> None:
    seed = zlib.crc32(name.encode())
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if virtual_gpu.is_installed():
        torch.cuda.manual_seed(seed)
