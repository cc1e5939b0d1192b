import pytest
import torch
from fused.swiglu import compiled_swiglu, eager_swiglu, fused_swiglu, swiglu

pytestmark = pytest.mark.devperf(reference=eager_swiglu)


@pytest.fixture(params=[256, 1024])
def inputs(request, device_context):
    return [torch.randn(request.param, 2048, device=device_context.device) for _ in range(2)]


def test_fused(devperf, inputs):
    devperf.configure(min_speedup=1.3)
    devperf(fused_swiglu, *inputs)


def test_autograd_function(devperf, inputs):
    devperf.configure(mode=("forward", "backward", "full"), min_speedup=1.2)
    devperf(swiglu, *inputs)


def test_compiled(devperf, inputs):
    torch.compiler.reset()
    devperf.configure(min_speedup=1.3)
    devperf(compiled_swiglu, *inputs)


def test_triton(devperf, inputs):
    if not inputs[0].is_cuda:
        pytest.skip("it needs a GPU")
    from fused.triton_swiglu import triton_swiglu

    devperf.configure(min_speedup=2)
    devperf(triton_swiglu, *inputs)
