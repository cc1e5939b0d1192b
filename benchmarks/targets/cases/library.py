"""Five usual Triton kernels, for faults to be planted in."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale_add(x, y, out, alpha, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    left = tl.load(x + offsets, mask=inside)
    right = tl.load(y + offsets, mask=inside)
    tl.store(out + offsets, alpha * left + right, mask=inside)


def axpy(x, y):
    out = torch.empty_like(x)
    scale_add[(triton.cdiv(x.numel(), 1024),)](x, y, out, 0.5, x.numel(), BLOCK=1024)
    return out


@triton.jit
def normalize(x, weight, out, width, eps, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    start = tl.program_id(0) * width
    row = tl.load(x + start + columns, mask=columns < width, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + eps)
    gain = tl.load(weight + columns, mask=columns < width)
    tl.store(out + start + columns, row * scale * gain, mask=columns < width)


def rms_norm(x, weight):
    out = torch.empty_like(x)
    normalize[(len(x),)](x, weight, out, x.shape[1], 1e-6, WIDTH=x.shape[1], num_warps=8)
    return out


@triton.jit
def sum_columns(x, partial, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    across = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    tile = tl.load(x + rows[:, None] * width + across[None, :])
    tl.store(partial + tl.program_id(0) * width + across, tl.sum(tile.to(tl.float32), 0))


def column_sums(x):
    partial = torch.empty(len(x) // 32, x.shape[1], device=x.device)
    sum_columns[len(x) // 32, x.shape[1] // 256](x, partial, x.shape[1], ROWS=32, COLUMNS=256)
    return partial.sum(0)


TILES = [
    triton.Config({"M": 128, "N": 64, "K": 32}, num_stages=3),
    triton.Config({"M": 64, "N": 64, "K": 32}, num_stages=3),
]


@triton.autotune(TILES, key=["size"])
@triton.jit
def multiply(a, b, c, size, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    m = tl.program_id(0) * M + tl.arange(0, M)
    n = tl.program_id(1) * N + tl.arange(0, N)
    total = tl.zeros((M, N), tl.float32)
    for first in range(0, size, K):
        k = first + tl.arange(0, K)
        a_tile = tl.load(a + m[:, None] * size + k[None, :])
        b_tile = tl.load(b + k[:, None] * size + n[None, :])
        total += tl.dot(a_tile, b_tile)
    tl.store(c + m[:, None] * size + n[None, :], total)


def matmul(a, b):
    c = torch.empty_like(a)
    multiply[lambda meta: (len(a) // meta["M"], len(a) // meta["N"])](a, b, c, len(a))
    return c


@triton.jit
def attend(q, k, v, o, length, D: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr):
    d = tl.arange(0, D)
    own = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    queries = tl.load(q + own[:, None] * D + d[None, :])
    highest = tl.full((QUERIES,), -1e9, tl.float32)
    weight = tl.zeros((QUERIES,), tl.float32)
    mixed = tl.zeros((QUERIES, D), tl.float32)
    for first in range(0, length, KEYS):
        others = first + tl.arange(0, KEYS)
        scores = tl.dot(queries, tl.load(k + others[None, :] * D + d[:, None]))
        higher = tl.maximum(highest, tl.max(scores, 1))
        shares = tl.exp(scores - higher[:, None])
        decay = tl.exp(highest - higher)
        values = tl.load(v + others[:, None] * D + d[None, :])
        mixed = mixed * decay[:, None] + tl.dot(shares.to(values.dtype), values)
        weight = weight * decay + tl.sum(shares, 1)
        highest = higher
    tl.store(o + own[:, None] * D + d[None, :], mixed / weight[:, None])


def attention(q, k, v):
    o = torch.empty_like(q)
    attend[(len(q) // 64,)](q, k, v, o, len(k), D=128, QUERIES=64, KEYS=32, num_stages=2)
    return o
