"""The models that the gate's accuracy is measured on, in which Python, memory and compute mix.

Each builder returns `(fn, *args)`, as those of the kernels do.
"""

import torch
import torch.nn.functional as F
from torch import nn

_VOCABULARY = 4096
_WIDTH = 192
_HEADS = 6
_LAYERS = 4


class _Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm = nn.LayerNorm(_WIDTH)
        self.qkv = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.projection = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 4 * _WIDTH),
            nn.GELU(),
            nn.Linear(4 * _WIDTH, _WIDTH),
        )

    def forward(self, x, past):
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (3, _HEADS, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        if past:
            key = torch.cat([past[0], key], dim=2)
            value = torch.cat([past[1], value], dim=2)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=not past)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x), (key, value)


class _Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(_VOCABULARY, _WIDTH)
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYERS))
        self.head = nn.Linear(_WIDTH, _VOCABULARY)

    def forward(self, tokens, cache=(None,) * _LAYERS):
        x = self.embedding(tokens)
        new_cache = []
        for layer, past in zip(self.layers, cache, strict=True):
            x, present = layer(x, past)
            new_cache.append(present)
        return self.head(x), new_cache


def _tokens(*shape):
    return torch.randint(_VOCABULARY, shape)


@torch.no_grad()
def _generate(model, tokens):
    logits, cache = model(tokens)
    for _ in range(16):
        token = torch.multinomial(logits[:, -1].softmax(-1), 1)
        tokens = torch.cat([tokens, token], dim=1)
        logits, cache = model(token, cache)
    return tokens


@torch.no_grad()
def _prefill(model, tokens):
    return model(tokens)[0]


def _gpt_training(n):
    model = _Gpt()
    optimizer = torch.optim.AdamW(model.parameters())

    def step(tokens):
        logits = model(tokens[:, :-1])[0]
        F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, _tokens(2 * n, 33)


def _convnet_training(n):
    layers = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
        layers.append(nn.MaxPool2d(2))
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step(images, labels):
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, torch.randn(16 * n, 3, 32, 32), torch.randint(10, (16 * n,))


@torch.no_grad()
def _beam_search(embedding, cell, head, state):
    """Its bookkeeping is in Python, as in many decoders."""
    beams = [(0.0, [0])]
    for _ in range(24):
        state = cell(embedding(torch.tensor([tokens[-1] for _, tokens in beams])), state)
        best = head(state).log_softmax(-1).topk(8)
        candidates = []
        for index, (score, tokens) in enumerate(beams):
            steps = zip(best.values[index].tolist(), best.indices[index].tolist(), strict=True)
            candidates += [(score + gain, [*tokens, token], index) for gain, token in steps]
        kept = sorted(candidates, reverse=True)[:8]
        beams = [(score, tokens) for score, tokens, _ in kept]
        state = state[[index for _, _, index in kept]]
    return beams


def _decoder(n):
    parts = nn.Embedding(1000, 128), nn.GRUCell(128, 128), nn.Linear(128, 1000)
    return _beam_search, *parts, torch.zeros(1, 128)


MODELS = {
    "generate": lambda n: (_generate, _Gpt().eval(), _tokens(n, 16)),
    "prefill": lambda n: (_prefill, _Gpt().eval(), _tokens(2 * n, 128)),
    "gpt_training": _gpt_training,
    "convnet_training": _convnet_training,
    "beam_search": _decoder,
}
