"""Each way to launch a kernel gets it compiled and counted."""

import pytest
import torch

from pytest_devperf.compat.torch_operators import SEES_COMPILED_CODE

triton = pytest.importorskip("triton")
tl = triton.language
COUNT = 1 << 22


@triton.jit
def double(x, out, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, 2 * tl.load(x + offsets))


def launching(kernel, **keywords):
    def launch(x):
        out = torch.empty_like(x)
        kernel[lambda meta: (x.numel() // meta["BLOCK"],)](x, out, **keywords)
        return out

    return launch


plain = launching(double, BLOCK=1024)
blocks = [triton.Config({"BLOCK": size}) for size in (512, 1024)]
tuned = launching(triton.autotune(blocks, key=[])(double))
derived = launching(triton.heuristics({"BLOCK": lambda arguments: 1024})(double))


@torch.library.custom_op("virtual::double", mutates_args=())
def operator(x: torch.Tensor) -> torch.Tensor:
    return plain(x)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return plain(x)

    @staticmethod
    def backward(context, gradient):
        return plain(gradient)


@pytest.fixture
def x():
    return torch.randn(COUNT, device="cuda")


@pytest.mark.parametrize(
    "fn", [plain, tuned, derived, operator], ids=str.split("plain tuned derived op")
)
def test_a_launch_is_one_operator_with_its_bytes(counted, x, fn):
    case = counted(fn, x)
    [kernel] = case.kernels
    assert (case.counts.operators, case.counts.bytes) == (1, 2 * x.nbytes)
    assert (kernel.name, kernel.spill_bytes, kernel.marks_of("load")[0].bits) == ("double", 0, 128)
    assert kernel.registers > 0


def test_a_backward_pass_launches_too(counted, x):
    [kernel] = counted(Double.apply, x, mode="full").kernels
    assert kernel.launches == 2


@pytest.mark.skipif(not SEES_COMPILED_CODE, reason="this torch can't count compiled code")
def test_compiled_code_is_fused(counted, x):
    case = counted(torch.compile(lambda x: (x.sin() + 1).relu() * 2), x)
    [kernel] = case.kernels
    assert (case.counts.operators, case.counts.bytes) == (1, 2 * x.nbytes)
    assert "fused" in kernel.name


@triton.jit
def square_tile(source, target, SIDE: tl.constexpr):
    tile = source.load([tl.program_id(0) * SIDE, 0])
    target.store([tl.program_id(0) * SIDE, 0], tl.dot(tile, tile).to(tl.float16))


def test_tensor_descriptors(counted):
    descriptors = pytest.importorskip("triton.tools.tensor_descriptor")

    def launch(x):
        out = torch.empty_like(x)
        described = (descriptors.TensorDescriptor.from_tensor(t, [64, 64]) for t in (x, out))
        square_tile[(len(x) // 64,)](*described, SIDE=64)
        return out

    x = torch.randn(65536, 64, device="cuda", dtype=torch.float16)
    case = counted(launch, x)
    [kernel] = case.kernels
    assert kernel.marks_of("tensor cores")
    assert kernel.marks_of("asynchronous copies")
    assert case.counts.bytes == 2 * x.nbytes
