"""Run `pytest --devperf-update -v` in this folder, and then `python kernels.py`."""

import pytest
import torch
from kernels import CANDIDATES


@pytest.mark.parametrize("shape", [(100_000, 2), (200, 1000)], ids=["narrow", "wide"])
def test_row_sums(devperf, shape):
    x = torch.rand(shape)
    tuning = devperf.tune(CANDIDATES, x)
    torch.testing.assert_close(tuning.value, x.sum(-1), rtol=1e-4, atol=1e-4)
