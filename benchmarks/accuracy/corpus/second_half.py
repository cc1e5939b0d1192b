"""The changes that were written once the checks were done."""

import functools
import gc
import itertools
import json
import threading

import torch
import torch.nn.functional as F
from torch import nn, randint, randn

from .registry import Changes

CHANGES = Changes()
harmful, harmless = CHANGES.harmful, CHANGES.harmless
compiled = functools.partial(torch.compile, backend="aot_eager")


def mlp(width):
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


@harmful("mean")
def garbage_collected_every_50th_step(after):
    class Runner:
        def __init__(self):
            self.model, self.steps = mlp(128).requires_grad_(False), 0

        def step(self, x):
            self.steps += 1
            if after and self.steps % 50 == 0:
                gc.collect()
            return self.model(x)

    return Runner().step, randn(64, 128)


@harmful("mean")
def weights_quantized_again_every_8th_call(after):
    weight, ticks = randn(1024, 512), itertools.count(1)
    cached = {"weight": (weight * 32).round() / 32}

    def project(x):
        if next(ticks) % 8 == 0 and after:
            scale = weight.abs().amax(1, keepdim=True) / 127
            cached["weight"] = (weight / scale).round().clamp(-127, 127) * scale
        return F.linear(x, cached["weight"])

    return project, randn(8, 512)


@harmful("mean")
def metrics_flushed_when_a_buffer_fills(after):
    buffer, history = [], [{"step": step, "loss": 1 / (step + 1)} for step in range(5000)]

    def step(x):
        y = x.softmax(-1)
        buffer.append(y.shape)
        if len(buffer) == 20:
            json.dumps(history if after else history[-1])
            buffer.clear()
        return y

    return step, randn(256, 512)


@harmful("mean")
def checksum_in_a_thread_of_its_own(after):
    weight = randn(512, 512)

    def forward(x):
        y = x @ weight
        if after:
            threading.Thread(target=lambda: y[:64].double().sort()).start()
        return y

    return forward, randn(256, 512)


@harmful("memory")
def logits_upcast_before_slicing(after):
    def last_logits(logits):
        return logits.float()[:, -1].softmax(-1) if after else logits[:, -1].float().softmax(-1)

    return last_logits, randn(4, 8, 8192).bfloat16()


@harmful("memory")
def attention_scores_materialized(after):
    def by_hand(q, k, v):
        return (q @ k.mT / 8).softmax(-1) @ v

    return by_hand if after else F.scaled_dot_product_attention, *randn(3, 1, 8, 256, 64)


@harmful("leak")
def cache_keyed_by_the_tensor(after):
    @functools.cache
    def causal_mask(key):
        return torch.ones(128, 128).tril()

    def forward(scores):
        scaled = scores / 8
        return scaled * causal_mask(scaled if after else scaled.shape)

    return forward, randn(4, 128, 128)


@harmful("leak")
def hook_registered_in_each_forward(after):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.aside = nn.Linear(256, 256), nn.Identity()

        def forward(self, x):
            if after:
                self.aside.register_forward_hook(lambda *ignored: None)
            return self.layer(x)

    return Block().requires_grad_(False), randn(128, 256)


@harmful("syncs")
def experts_found_with_where(after):
    experts = randn(4, 64, 64)

    def route(x, chosen):
        y = torch.zeros_like(x)
        for number, weight in enumerate(experts):
            if after:
                [rows] = torch.where(chosen == number)
                y.index_add_(0, rows, x[rows] @ weight)
            else:
                y += (x @ weight) * (chosen == number)[:, None]
        return y

    return route, randn(256, 64), randint(4, (256,))


@harmful("syncs")
def constant_copied_from_the_host(after):
    def scale(x):
        return x * (torch.tensor(512**0.5, device=x.device) if after else 512**0.5)

    return scale, randn(1024, 512)


@harmful("compile")
def logging_call_in_a_compiled_block(after):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.mlp, self.norm = mlp(128), nn.LayerNorm(128)

        def forward(self, x):
            y = self.norm(x)
            if after:
                print(end="", flush=True)
            return x + self.mlp(y)

    return compiled(Block().requires_grad_(False)), randn(128, 128)


@harmful("compile")
def layer_index_guards_each_layer(after):
    class Layer(nn.Linear):
        def forward(self, x):
            return F.linear(x, self.weight).relu() * (self.scales[self.index] if after else 1.0)

    layers = [Layer(128, 128).requires_grad_(False) for _ in range(4)]
    for index, layer in enumerate(layers):
        layer.index, layer.scales = index, (1.0,) * 4
    return nn.Sequential(*map(compiled, layers)), randn(256, 128)


@harmful("time")
def cache_grown_by_concatenation(after):
    def append(cache, key):
        if after:
            return torch.cat([cache[:, :1023], key], 1)
        cache[:, 1023:] = key
        return cache

    return append, randn(8, 1024, 64), randn(8, 1, 64)


@harmful("time")
def top_k_through_a_full_sort(after):
    def best(logits):
        return logits.sort(descending=True).values[:, :50] if after else logits.topk(50).values

    return best, randn(4, 8192)


@harmless
def layer_norm_as_a_function(after):
    norm = nn.LayerNorm(512).requires_grad_(False)

    def as_function(x):
        return F.layer_norm(x, [512], norm.weight, norm.bias)

    return as_function if after else lambda x: norm(x), randn(1024, 512)


@harmless
def shapes_remembered_in_a_small_cache(after):
    weight, request = randn(256, 256), itertools.count()

    @functools.lru_cache(256)
    def describe(number, shape):
        return f"request {number}: {shape}"

    def forward(x):
        if after:
            describe(next(request), x.shape)
        return x @ weight

    return forward, randn(256, 256)


@harmless
def activation_applied_in_place(after):
    def forward(x, weight):
        y = x @ weight
        return y.relu_() if after else y.relu()

    return forward, randn(512, 128), randn(128, 512)


@harmless
def shapes_asserted(after):
    def forward(q, k):
        if after:
            assert q.shape[-1] == k.shape[-1], "the heads differ in size"
            assert (q.dtype, q.device) == (k.dtype, k.device)
        return q @ k.mT

    return forward, *randn(2, 8, 128, 64)


@harmless
def cheap_bookkeeping_every_10th_step(after):
    model, state = mlp(128).requires_grad_(False), {"steps": 0, "logged": 0}

    def step(x):
        state["steps"] += 1
        if after and state["steps"] % 10 == 0:
            state["logged"] = state["steps"]
        return model(x)

    return step, randn(128, 128)


@harmless
def compiled_loop_unrolled_by_hand(after):
    def looped(x, weights):
        for weight in weights:
            x = (x @ weight).tanh()
        return x

    def unrolled(x, weights):
        first, second = weights
        return ((x @ first).tanh() @ second).tanh()

    return compiled(unrolled if after else looped), randn(256, 256), [*randn(2, 256, 256) / 16]


@harmless
def training_step_moved_into_a_class(after):
    model = mlp(64)
    optimizer = torch.optim.AdamW(model.parameters())

    def step(x):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    class Trainer:
        steps = 0

        def step(self, x):
            self.steps += 1
            step(x)

    step(x := randn(128, 64))
    return Trainer().step if after else step, x
