"""Overlap: copying with computing, and computing with communicating."""

import pytest
import torch
import torch.distributed as dist

from pytest_devperf import Step


def test_copy_with_compute(devperf, device_context):
    weight = torch.randn(1024, 64, device=device_context.device)
    batches = [device_context.allocate([2048, 1024], memory="pinned").normal_() for _ in range(4)]
    buffers = [device_context.allocate([2048, 1024]) for _ in range(2)]
    steps = []
    for index, batch in enumerate(batches):  # the next batch arrives while this one is used
        buffer = buffers[index % 2]
        steps.append(Step.to_device(batch, buffer))
        steps.append(Step(torch.mm, reads=[buffer, weight], writes=f"y{index}"))
    result = devperf.pipeline(steps)
    expected = batches[3] @ weight.cpu()
    torch.testing.assert_close(result.values["y3"].cpu(), expected, rtol=1e-3, atol=1e-2)


@pytest.mark.devperf(group=2, collective="allreduce", read_bytes=4 << 20, tolerance=25)
def test_compute_with_allreduce(devperf, device_context, comm):
    gradients = torch.ones(1 << 20, device=device_context.device)
    x = torch.randn(384, 384, device=device_context.device)

    def allreduce(gradients):
        dist.all_reduce(gradients, group=comm.ring(0))

    devperf.pipeline(
        [
            Step(allreduce, reads=gradients, writes=gradients, ring=0),
            Step(torch.mm, reads=[x, x], writes="y"),
        ]
    )
    assert (gradients == comm.size).all()
