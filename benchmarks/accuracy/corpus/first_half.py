"""The changes that the checks were developed on."""

import collections
import functools
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import nn, randint, randn

from .registry import Changes

CHANGES = Changes()
harmful, harmless = CHANGES.harmful, CHANGES.harmless
compiled = functools.partial(torch.compile, backend="aot_eager")


def rotary_table(length, width):
    angles = torch.outer(torch.arange(length), 1e4 ** -torch.linspace(0, 1, width))
    return angles.cos(), angles.sin()


def rotate(x, cos, sin):
    left, right = x.chunk(2, -1)
    return torch.cat([left * cos - right * sin, left * sin + right * cos], -1)


def rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


class Rotary(nn.Module):
    def __init__(self, length, refresh_every=0):
        super().__init__()
        self.length, self.refresh_every, self.calls = length, refresh_every, 0
        self.table = rotary_table(length, 64)

    def forward(self, x):
        self.calls += 1
        if self.refresh_every and self.calls % self.refresh_every == 0:
            self.table = rotary_table(self.length, 64)
        return rotate(x, *(part[: x.shape[-2]] for part in self.table))


@harmful("mean")
def table_rebuilt_every_4th_call(after):
    return Rotary(8192, 4 * after), randn(4, 256, 128)


@harmful("mean")
def table_rebuilt_every_30th_call(after):
    return Rotary(32768, 30 * after), randn(4, 256, 128)


STEPS = 0


@harmful("mean")
def weights_checked_every_100th_step(after):
    weights, head = randn(2048, 2048), randn(256, 256)

    def step(x):
        global STEPS
        STEPS += 1
        if after and STEPS % 100 == 0:
            weights.abs().sort()
        return x @ head

    return step, randn(128, 256)


@harmful("mean")
def statistics_moved_to_a_thread(after):
    pool, weight = ThreadPoolExecutor(1), randn(512)

    def forward(x):
        y = rms_norm(x, weight)
        if after:
            pool.submit(torch.quantile, y[:32], 0.99)
        return y

    return forward, randn(256, 512)


@harmful("memory")
def loss_no_longer_chunked(after):
    head = randn(4096, 64)

    def loss(x, labels):
        chunks = zip(x.chunk(1 if after else 4), labels.chunk(1 if after else 4), strict=True)
        return sum(F.cross_entropy(part @ head.T, own, reduction="sum") for part, own in chunks)

    return loss, randn(128, 64), randint(4096, (128,))


@harmful("memory")
def every_hidden_state_kept(after):
    layers = [randn(128, 128) / 11 for _ in range(8)]

    def forward(x):
        states = [x]
        for weight in layers:
            states = [*states[: len(states) * after], (states[-1] @ weight).relu_()]
        return states[-1]

    return forward, randn(256, 128)


@harmful("leak")
def outputs_kept_for_debugging(after):
    class Layer(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            if after:
                self.seen.append(y)
            return y

    layer = Layer(256, 256).requires_grad_(False)
    layer.seen = []
    return layer, randn(64, 256)


@harmful("leak")
def running_loss_keeps_its_graph(after):
    model, totals = nn.Sequential(nn.Linear(128, 128), nn.Tanh()), {"loss": 0}

    def evaluate(x):
        loss = model(x).square().mean()
        totals["loss"] = totals["loss"] + (loss if after else loss.detach())
        return loss.detach()

    return evaluate, randn(128, 128)


@harmful("syncs")
def longest_sequence_read_on_the_host(after):
    def pool(x, lengths):
        longest = lengths.max().item() if after else x.shape[1]
        return (x * (torch.arange(longest) < lengths[:, None])[..., None]).sum(1)

    return pool, randn(8, 128, 256), torch.tensor([128, 90, 17, 64, 128, 3, 77, 100])


@harmful("syncs")
def mask_used_as_an_index(after):
    def mean_loss(losses, labels):
        valid = labels >= 0
        return losses[valid].mean() if after else (losses * valid).sum() / valid.sum()

    return mean_loss, randn(4096), randint(-1, 9, (4096,))


@harmful("compile")
def branch_on_a_value_breaks_the_graph(after):
    def guarded(x, weight):
        y = rms_norm(x, weight)
        if y.isnan().any():
            y = y.nan_to_num()
        return F.silu(y)

    def plain(x, weight):
        return F.silu(rms_norm(x, weight).nan_to_num())

    return compiled(guarded if after else plain), randn(128, 512), randn(512)


@harmful("compile")
def each_batch_size_recompiles(after):
    gate = compiled(lambda x: F.silu(x[:, :256]) * x[:, 256:], dynamic=not after)
    return lambda xs: [gate(x) for x in xs], [randn(rows, 512) for rows in (32, 48, 64, 96)]


@harmful("time")
def keys_repeated_for_each_head(after):
    def scores(q, k):
        if after:
            return q @ k.repeat_interleave(8, 0).mT
        return (q.view(2, 8, 64) @ k.mT).view(16, 1, -1)

    return scores, randn(16, 1, 64), randn(2, 1024, 64)


@harmful("time")
def update_loops_over_parameters(after):
    def one_by_one(parameters, gradients):
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter -= 0.1 * gradient

    def together(parameters, gradients):
        torch._foreach_add_(parameters, gradients, alpha=-0.1)

    return one_by_one if after else together, *([randn(64) for _ in range(64)] for _ in range(2))


@harmless
def calls_are_counted(after):
    cos, sin = rotary_table(256, 64)
    counts = collections.Counter()

    def forward(x):
        if after:
            counts["rotary"] += 1
        return rotate(x, cos, sin)

    return forward, randn(8, 256, 128)


@harmless
def recent_results_in_a_bounded_log(after):
    recent, weight = collections.deque(maxlen=200), randn(512)

    def forward(x):
        y = rms_norm(x, weight)
        if after:
            recent.append({"shape": tuple(y.shape), "dtype": str(y.dtype)})
        return y

    return forward, randn(512, 512)


@harmless
def table_built_on_first_use(after):
    ready, lazy = rotary_table(256, 64), functools.cache(rotary_table)
    return lambda x: rotate(x, *(lazy(256, 64) if after else ready)), randn(8, 256, 128)


@harmless
def wait_moved_into_a_helper(after):
    def count_tokens(mask):
        return int(mask.sum())

    def before(losses, mask):
        return (losses * mask).sum() / mask.sum().item()

    def refactored(losses, mask):
        total = (losses * mask).sum()
        return total / count_tokens(mask)

    return refactored if after else before, randn(512, 512), (randn(512, 512) > 0).float()


@harmless
def compiled_function_split_in_two(after):
    def whole(x, weight):
        return F.silu(x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight)

    def split(x, weight):
        return F.silu(rms_norm(x, weight))

    return compiled(split if after else whole), randn(256, 512), randn(512)


@harmless
def matmul_spelt_as_linear(after):
    def before(x, weight):
        return x @ weight.T

    return F.linear if after else before, randn(128, 256), randn(512, 256)


@harmless
def reads_batched_into_one_copy(after):
    def sizes(x):
        counts = (x > 0).sum(1)
        return counts.tolist() if after else [count.item() for count in counts]

    return sizes, randn(8, 16384)
