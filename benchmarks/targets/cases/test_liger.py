"""Liger-Kernel's operators from its package, forward and backward."""

import pytest
import torch
from liger_kernel.transformers import functional

TOKENS = 4096
WIDTH = 4096
WORDS = 32000


def half(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)


def single(*shape):
    return torch.randn(shape, device="cuda", requires_grad=True)


def fixed(*shape):
    return half(*shape).detach()


def rows():
    return half(TOKENS, WIDTH)


def labels():
    return torch.randint(WORDS, (TOKENS,), device="cuda")


def heads():
    return half(2, 32, 2048, 128), half(2, 8, 2048, 128)


ARGUMENTS = {
    "cross_entropy": lambda: (half(TOKENS, WORDS), labels()),
    "fused_linear_cross_entropy": lambda: (rows(), half(WORDS, WIDTH), labels()),
    "fused_linear_jsd": lambda: (
        *(rows(), half(WORDS, WIDTH)),
        *(fixed(TOKENS, WIDTH), fixed(WORDS, WIDTH)),
    ),
    "geglu": lambda: (rows(), rows()),
    "swiglu": lambda: (rows(), rows()),
    "group_norm": lambda: (single(64, 256, 512), single(256), single(256), 256, 32, 1e-6),
    "jsd": lambda: (half(TOKENS, WORDS), fixed(TOKENS, WORDS)),
    "kl_div": lambda: (half(TOKENS, WORDS), fixed(TOKENS, WORDS)),
    "tvd": lambda: (half(TOKENS, WORDS), fixed(TOKENS, WORDS)),
    "sparsemax": lambda: (single(TOKENS, 1024),),
    "softmax": lambda: (rows(),),
    "layer_norm": lambda: (rows(), half(WIDTH), half(WIDTH), 1e-6),
    "rms_norm": lambda: (rows(), half(WIDTH), 1e-6),
    "fused_add_rms_norm": lambda: (rows(), rows(), half(WIDTH), 1e-6),
    "modulated_rms_norm": lambda: (rows(), half(WIDTH), rows(), rows()),
    "poly_norm": lambda: (rows(), half(3), half()),
    "dyt": lambda: (rows(), half(1), half(WIDTH), half(WIDTH)),
    "relu_squared": lambda: (rows(),),
    "rope": lambda: (*heads(), fixed(1, 2048, 128), fixed(1, 2048, 128)),
    "qwen2vl_mrope": lambda: (
        *heads(),
        *(fixed(3, 2, 2048, 128), fixed(3, 2, 2048, 128), [16, 24, 24]),
    ),
    "multi_token_attention": lambda: (half(2, 4, 512, 512), half(4, 4, 3, 3), None, 1, 1),
    "fused_neighborhood_attention": lambda: tuple(half(2, 4, 512, 64) for _ in range(3)),
    "attn_res": lambda: (half(4, 2, 1024, WIDTH), half(WIDTH), half(WIDTH)),
}


@pytest.mark.parametrize("name", [n for n in ARGUMENTS if hasattr(functional, f"liger_{n}")])
@pytest.mark.devperf(mode="full")
def test_operator(devperf, name):
    devperf(getattr(functional, f"liger_{name}"), *ARGUMENTS[name]())
