"""A project's own functions and modules."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn


def rms_norm(x, weight, eps):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


@pytest.mark.parametrize("rows", [16, 1024])
def test_rms_norm(devperf, device_context, rows):
    x = torch.randn(rows, 1024, device=device_context.device)
    weight = torch.rand(1024, device=device_context.device)
    y = devperf(rms_norm, x, weight, eps=1e-5)
    torch.testing.assert_close(y, F.rms_norm(x, [1024], weight, eps=1e-5))


def test_decay_in_place(devperf, device_context):
    x = torch.ones(1024, 1024, device=device_context.device)
    devperf(torch.Tensor.mul_, x, 0.5)
    assert (x == 0.5).all()


def test_mlp(devperf, device_context):
    mlp = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))
    mlp.to(device_context.device)
    x = torch.randn(128, 256, device=device_context.device)

    devperf.configure(name="forward")
    loss = devperf(mlp, x).square().mean()

    devperf.configure(name="backward", setup=mlp.zero_grad)
    devperf(torch.autograd.backward, loss, retain_graph=True)
    assert all(parameter.grad.abs().sum() > 0 for parameter in mlp.parameters())
