"""Published times of single kernels and collectives, as samples."""

import math

import pandas as pd

from pytest_devperf.records.trace import Attention, Collective, Launch, Operand, Product

from .samples import SITE, Sample

AICONFIGURATOR = "aiconfigurator/aic-core/src/aiconfigurator_core/systems/data"
SYSTEMS = {"a100": "a100_sxm", "h100": "h100_sxm", "h200": "h200_sxm", "b200": "b200_sxm"}
SYSTEMS["l40s"] = "l40s"
NEUSIGHT = {"t4": "Tesla T4", "l4": "NVIDIA L4", "h100": "NVIDIA H100 80GB HBM3"}
SIZES = {"bfloat16": 2, "float8_e4m3fn": 1, "float32": 4}
MOST_ROWS = 900  # of one table


def rows_of(table):
    return table.sample(min(len(table), MOST_ROWS), random_state=0).itertuples()


def product(milliseconds, dtype, batch, rows, columns, depth):
    size = SIZES[dtype]
    moved = batch * ((rows + columns) * depth * size + rows * columns * max(size, 2))
    form = Product(batch, rows, columns, depth, math.gcd(16, depth * size, columns * size))
    launch = Launch(SITE, "aten::mm", moved, 2 * batch * rows * columns * depth, dtype, form=form)
    return Sample(repr(form), milliseconds * 1e3, [(launch, 1)])


def served_products(data, target, kind="bfloat16"):
    """Those in float8 also quantize their input, which is one more kernel."""
    table = pd.read_parquet(
        data / AICONFIGURATOR / SYSTEMS[target] / "gemm/sglang/0.5.10/gemm_perf.parquet"
    )
    for row in rows_of(table[table.gemm_dtype == kind]):
        dtype = "float8_e4m3fn" if kind == "fp8" else kind
        sample = product(row.latency, dtype, 1, row.m, row.n, row.k)
        if kind == "fp8":
            sample.events.append((Launch(SITE, "aten::_to_copy", 3 * row.m * row.k), 1))
        yield sample


def layer_products(data, target):
    """Those of language models' layers."""
    files = sorted(data.glob(f"vidur/data/profiling/compute/{target}/*/*/mlp.csv"))
    table = pd.concat(map(pd.read_csv, files))
    table = table.rename(columns=lambda name: name.removeprefix("time_stats.").replace(".", "_"))
    for index, row in enumerate(rows_of(table)):
        parts = row.num_tensor_parallel_workers
        inner = row.n_expanded_embd // parts
        shapes = [
            (row.mlp_up_proj_median, inner * (1 + row.use_gated_mlp), row.n_embd),
            (row.mlp_down_proj_median, row.n_embd, inner),
            (row.attn_post_proj_median, row.n_embd, row.n_embd // parts),
        ]
        time, columns, depth = shapes[index % len(shapes)]
        yield product(time + 1e-3, "bfloat16", 1, row.num_tokens, columns, depth)  # with its gap


def float32_products(data, target):
    for name in ("linear", "bmm"):
        for row in rows_of(_neusight(data, name, target)):
            # Its linear layers have N inputs and K outputs.
            yield product(row.Latency, "float32", row.B, row.M, row.K, row.N)


def float32_streams(data, target):
    operators = {"ln": "native_layer_norm", "softmax": "_softmax"}
    for name in ("elem", "ln", "softmax"):
        for row in rows_of(_neusight(data, name, target)):
            tensors = 3 if row.OPName in ("add", "mul", "pow", "div") else 2
            operator = f"aten::{operators.get(name, row.OPName)}"
            launch = Launch(SITE, operator, 4 * tensors * row.B * row.H)
            launch.operands = (Operand((row.B, row.H), (row.H, 1), "float32"),)
            yield Sample(f"{name} {row.B} {row.H}", row.Latency * 1e3, [(launch, 1)])


def _neusight(data, name, target):
    table = pd.read_csv(data / f"NeuSight/scripts/asplos/data/dataset/test/{name}.csv")
    return table[table.Device == NEUSIGHT[target]]


def attention(data, target):
    """On Hopper and later, the servers' kernels stand for cuDNN's, which use the same cores."""
    path = (
        data
        / AICONFIGURATOR
        / SYSTEMS[target]
        / "attention/vllm/0.14.0/context_attention_perf.parquet"
    )
    table = pd.read_parquet(path)
    is_plain = table.kv_cache_dtype == "bfloat16"
    kernel = "flash" if target in ("a100", "l40s") else "cudnn"
    for row in rows_of(table[is_plain & (table.head_dim == 128) & (table.isl >= 128)]):
        form = Attention(kernel, row.batch_size * row.num_heads, row.isl, row.isl)
        flops = 4 * form.heads * row.isl**2 * row.head_dim
        heads = row.num_heads + row.num_key_value_heads
        size = 4 * row.batch_size * heads * row.isl * row.head_dim
        launch = Launch(SITE, "attention", size, flops, "bfloat16", flops // 2, form=form)
        yield Sample(repr(form), row.latency * 1e3, [(launch, 1)])


def collectives(data, target):
    path = max((data / AICONFIGURATOR / SYSTEMS[target]).glob("comm/nccl/*/nccl_perf.parquet"))
    table = pd.read_parquet(path)
    for row in rows_of(table[table.nccl_dtype == "half"]):
        kind = row.op_name.replace("_", "")
        size = 2 * row.message_size
        transfer = Collective(SITE, "", kind, "", size, ranks=tuple(range(row.num_gpus)))
        yield Sample(f"{kind} {size} {row.num_gpus}", row.latency * 1e3, [(transfer, 1)])


def sends_between_nodes(data, target):
    table = pd.read_csv(data / f"vidur/data/profiling/network/{target}_dgx/send_recv.csv")
    table = table.rename(columns={"time_stats.send_recv.median": "time"})
    for row in rows_of(table[table.devices_per_node == 1]):
        transfer = Collective(SITE, "", "p2p", "", row.size, ranks=(0, 8))
        yield Sample(str(row.size), row.time * 1e3, [(transfer, 1)])
