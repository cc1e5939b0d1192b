"""Faults and harmless edits in Triton kernels, on three targets."""

import functools

from .project import Change, copy_cases, judged


def edit(name, tests, old, new):
    return Change(name, "library.py", old, new, tests)


OFFSETS = "tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)"
PRODUCT = "tl.dot(a_tile, b_tile)"
SUMS = "tl.store(partial + tl.program_id(0) * width + across, "
MIXING = "tl.dot(shares.to(values.dtype), values)"
RESULT = "    tl.store(out + offsets, alpha * left + right, mask=inside)\n"
axpy = functools.partial(edit, tests="axpy")
norm = functools.partial(edit, tests="rms_norm")
sums = functools.partial(edit, tests="column_sums")
matmul = functools.partial(edit, tests="matmul")
attention = functools.partial(edit, tests="attention")

HARMFUL = [
    axpy("a block that is no power of two", old="BLOCK=1024", new="BLOCK=1000"),
    norm("a misspelt function", old="tl.rsqrt", new="tl.inverse_root"),
    matmul("operands of two dtypes", old=PRODUCT, new="tl.dot(a_tile.to(tl.bfloat16), b_tile)"),
    attention("too many stages", old="KEYS=32, num_stages=2", new="KEYS=128, num_stages=4"),
    matmul("no configuration fits", old='"K": 32}, num_stages=3', new='"K": 256}, num_stages=4'),
    norm("too few warps", old="num_warps=8", new="num_warps=1"),
    attention("too many queries", old="QUERIES=64, KEYS=32", new="QUERIES=256, KEYS=32"),
    matmul(
        "ieee precision",
        old=PRODUCT,
        new='tl.dot(a_tile.to(tl.float32), b_tile.to(tl.float32), input_precision="ieee")',
    ),
    matmul(
        "a product by hand", old=PRODUCT, new="tl.sum(a_tile, 1)[:, None] * tl.sum(b_tile, 0)[None]"
    ),
    attention("one product in float32", old=MIXING, new="tl.dot(shares, values.to(tl.float32))"),
    matmul("one stage", old="num_stages=3", new="num_stages=1"),
    attention(
        "a loop that isn't pipelined",
        old="range(0, length, KEYS)",
        new="tl.range(0, length, KEYS, num_stages=1)",
    ),
    axpy(
        "a size that isn't specialized",
        old="@triton.jit\ndef scale_add",
        new='@triton.jit(do_not_specialize=["count"])\ndef scale_add',
    ),
    axpy("offsets that wrap", old=OFFSETS, new=f"({OFFSETS}) % (count - 1)"),
    norm("a padded row", old="tl.program_id(0) * width", new="tl.program_id(0) * (width + 1)"),
    sums("a strided tile", old="across[None, :])", new="2 * across[None, :])"),
    norm("a mean in float64", old="tl.sum(row * row)", new="tl.sum(row.to(tl.float64) * row)"),
    axpy("a factor in float64", old="alpha * left", new="tl.cast(alpha, tl.float64) * left"),
    sums("an atomic sum", old=SUMS, new="tl.atomic_add(partial + across, "),
    axpy("an atomic counter", old=RESULT, new=f"{RESULT}    tl.atomic_add(out, 0.0)\n"),
]
HARMLESS = [
    axpy("a renamed variable", old="inside", new="mask_of_block"),
    norm("a renamed kernel", old="normalize", new="rms_norm_kernel"),
    attention("comments above", old="import torch\n", new="# A note.\n# Another.\nimport torch\n"),
    axpy("a sum in the other order", old="alpha * left + right", new="right + left * alpha"),
    axpy("a larger block", old="1024", new="2048"),
    axpy(
        "64-bit offsets",
        old="tl.program_id(0) * BLOCK",
        new="tl.program_id(0).to(tl.int64) * BLOCK",
    ),
    axpy("a sine", old="alpha * left", new="tl.sin(alpha * left)"),
    axpy("a scalar load", old="alpha * left", new="tl.load(x) * left"),
    norm("a root and a division", old="tl.rsqrt(", new="1 / tl.sqrt("),
    norm(
        "a hint for the cache",
        old="weight + columns, mask=columns < width",
        new='weight + columns, mask=columns < width, eviction_policy="evict_last"',
    ),
    matmul(
        "an accumulator as an argument", old=f"+= {PRODUCT}", new="= tl.dot(a_tile, b_tile, total)"
    ),
    matmul(
        "a configuration that doesn't fit",
        old="TILES = [\n",
        new='TILES = [\n    triton.Config({"M": 128, "N": 128, "K": 256}, num_stages=4),\n',
    ),
    matmul(
        "a worse configuration beside the others",
        old="TILES = [\n",
        new='TILES = [\n    triton.Config({"M": 32, "N": 32, "K": 32}, num_stages=1),\n',
    ),
    attention("exp2 for exp", old="tl.exp(", new="tl.exp2("),
    sums(
        "a helper function",
        old="tl.sum(tile.to(tl.float32), 0))\n",
        new="summed(tile))\n\n\n@triton.jit\ndef summed(tile):\n"
        "    return tl.sum(tile.to(tl.float32), 0)\n",
    ),
]


def run(folder):
    copy_cases(folder, "library.py", "test_kernels.py")
    return judged(folder, "h100,l4,mi300x", HARMFUL, HARMLESS)
