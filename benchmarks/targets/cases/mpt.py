"""A model with MPT's shapes, trained with FSDP2: NAME LENGTH BATCH RECOMPUTES RESHARDS."""

import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

VOCABULARY = 50368
# The width, the heads and the layers.
SHAPES = {
    "760m": (1536, 12, 24),
    "1b": (2048, 16, 24),
    "3b": (2560, 20, 32),
    "7b": (4096, 32, 32),
    "13b": (5120, 40, 40),
    "30b": (7168, 56, 48),
    "70b": (8192, 64, 80),
}
width, heads, depth = SHAPES[sys.argv[1]]
length, batch, recomputes, reshards = map(int, sys.argv[2:])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        up = nn.Linear(width, 4 * width)
        self.mlp = nn.Sequential(up, nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        return checkpoint(self.compute, x, use_reentrant=False) if recomputes else self.compute(x)

    def compute(self, x):
        parts = self.qkv(self.norms[0](x)).unflatten(-1, (3, heads, -1)).unbind(2)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            y = F.scaled_dot_product_attention(*(t.transpose(1, 2) for t in parts), is_causal=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class Mpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(length, width)
        self.blocks = nn.Sequential(*(Block() for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens):
        x = self.blocks(self.tokens(tokens) + self.positions.weight)
        logits = F.linear(self.norm(x), self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), tokens.flatten())


dist.init_process_group("nccl")
with torch.device("meta"):
    model = Mpt()
policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
for part in (*model.blocks, model):
    fully_shard(part, mp_policy=policy, reshard_after_forward=bool(reshards))
model.to_empty(device="cuda")
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
while True:
    model(torch.randint(VOCABULARY, (batch, length), device="cuda")).backward()
    optimizer.step()
    optimizer.zero_grad()
