"""One layer of a dense and of an MoE model, in prefill and in decode."""

from collections.abc import Iterator
from typing import Any

from .. import Catalogue
from ..problem import Problem

# The sizes of Llama 3 8B, and of Qwen3 30B-A3B on one of 8 ranks.
_DENSE = {"hidden": 4096, "inner": 14336, "q_head_num": 32, "kv_head_num": 8}
_MOE = {"hidden": 2048, "inner": 768, "q_head_num": 32, "kv_head_num": 4}
_ROUTING = {"num_experts": 128, "topk": 8, "ep_size": 8}
_PROMPT = 4096
_BATCH = 64
_HEAD_DIM = 128
_BLOCK = 64
_CPU_WIDTH = 4  # a CPU gets this fraction of the widths
_CPU_LENGTH = 16  # and this of the lengths

_Case = tuple[str, str, dict[str, Any]]


class LlmSuite:
    """Real sizes on an accelerator, and a fraction of them on a CPU."""

    def problems(self, cache_bytes: int, on_cpu: bool = True) -> Iterator[Problem]:
        catalogue = Catalogue()
        for name, dtype, params in _cases(on_cpu):
            yield catalogue.find(name, named_sizes=True).problem((), dtype, params)


def _cases(on_cpu: bool) -> Iterator[_Case]:
    narrower, shorter = (_CPU_WIDTH, _CPU_LENGTH) if on_cpu else (1, 1)
    dtype = "float32" if on_cpu else "bfloat16"  # most CPUs emulate 16-bit products
    prompt = _PROMPT // shorter
    batch = _BATCH // shorter
    phases: list[dict[str, Any]] = [
        {"attn_mode": "prefill", "batch_size": 1, "cache_len": 0, "q_len": prompt},
        {"attn_mode": "decode", "batch_size": batch, "cache_len": prompt, "q_len": 1},
    ]
    for model, feed_forward in ((_DENSE, _dense), (_MOE, _experts)):
        widths = {name: size // narrower for name, size in model.items()}
        for phase in phases:
            tokens = {"num_tokens": phase["batch_size"] * phase["q_len"]}
            yield from _attention(dtype, widths, phase)
            yield from feed_forward(dtype, widths, tokens)


def _attention(dtype: str, widths: dict[str, int], phase: dict[str, Any]) -> Iterator[_Case]:
    heads = phase | {name: widths[name] for name in ("q_head_num", "kv_head_num")}
    heads["head_dim"] = _HEAD_DIM
    yield "rotary_embedding", dtype, heads | {"rope_dim": _HEAD_DIM}
    yield "store_kv_cache", dtype, heads | {"block_size": _BLOCK}
    for cache in (dtype, "int8") if phase["cache_len"] else (dtype,):
        yield "flash_attention", dtype, heads | {"block_size": _BLOCK, "cache_dtype": cache}


def _dense(dtype: str, widths: dict[str, int], tokens: dict[str, int]) -> Iterator[_Case]:
    states = tokens | {"hidden_size": widths["hidden"]}
    yield "add_rms_norm", dtype, states
    yield "scale_dynamic_quant", dtype, states
    yield "quant_matmul", "int8", states | {"new_hidden_size": widths["hidden"]}
    yield "swiglu", dtype, tokens | {"hidden_size": widths["inner"]}


def _experts(dtype: str, widths: dict[str, int], tokens: dict[str, int]) -> Iterator[_Case]:
    hidden = widths["hidden"]
    inner = widths["inner"]
    experts = _ROUTING["num_experts"]
    states = tokens | {"hidden_size": hidden}
    routed = tokens | _ROUTING
    yield "moe_gating_gemm", "float32", states | {"num_experts": experts}
    yield "moe_softmax_topk", "float32", tokens | {"num_experts": experts, "topk": _ROUTING["topk"]}
    yield "moe_scatter_dynamic_quant", dtype, states | routed
    yield "moe_quant_group_gemm", "int8", states | routed | {"new_hidden_size": 2 * inner}
    down = routed | {"hidden_size": inner, "new_hidden_size": hidden}
    yield "moe_quant_group_gemm_combine", "int8", down
    yield "moe_gather", dtype, states | routed
