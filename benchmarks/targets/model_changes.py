"""Changes to the example GPT: some of the kinds that public projects have mended, some harmless."""

import shutil
from pathlib import Path

from .project import Change, judged

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt"
ATTENTION = "F.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1)"
STEP = "    optimizer.step()\n"
HIDDEN = "        hidden = F.gelu(self.up(self.mlp_norm(x)))\n"
CLIP = "    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)\n"
NEXT = "self(chosen, tokens.shape[1] - 1, caches)"
MASK = "torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril()"

HARMFUL = [
    Change(
        "eager attention",
        "model.py",
        ATTENTION,
        f"(q @ k.mT * q.shape[-1] ** -0.5).masked_fill(~{MASK}, -1e4).softmax(-1).to(v.dtype) @ v",
        "training",
    ),
    Change("lost autocast", "training.py", "torch.bfloat16):", "enabled=False):", "training"),
    Change(
        "lost checkpointing",
        "model.py",
        "checkpoint(block, x, positions, use_reentrant=False)",
        "block(x, positions)",
        "sharded",
    ),
    Change(
        "a float32 reduce",
        "training.py",
        "reduce_dtype=torch.bfloat16",
        "reduce_dtype=torch.float32",
        "sharded",
    ),
    Change(
        ".item() in logging", "training.py", STEP, STEP + "    print(loss.item())\n", "training"
    ),
    Change("a lost KV cache", "model.py", NEXT, "self(tokens)", "generation"),
    Change("a graph break", "model.py", HIDDEN, HIDDEN + "        print(end='')\n", "compiled"),
    Change("an unfused optimizer", "training.py", "fused=True", "foreach=False", "training"),
    Change(
        "a norm for each gradient",
        "training.py",
        CLIP,
        "    norms = [float(p.grad.norm()) for p in model.parameters()]\n",
        "training",
    ),
    Change(
        "float32 attention",
        "model.py",
        ATTENTION,
        "F.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=q.shape[2] > 1)"
        ".to(v.dtype)",
        "generation",
    ),
    Change(
        "a table that is built on the host",
        "model.py",
        "(-torch.arange(half, device=x.device) / half)",
        "(-torch.arange(half) / half).to(x.device)",
        "generation",
    ),
    Change("lost no_grad", "model.py", "    @torch.no_grad()\n", "", "generation"),
    Change(
        "a check for NaN in each layer",
        "model.py",
        HIDDEN,
        HIDDEN + "        assert not hidden.isnan().any()\n",
        "training",
    ),
    Change(
        "each layer sharded apart",
        "training.py",
        "        fully_shard(block, mp_policy=policy)\n",
        "        for part in (block.attention, block.up, block.down, block):\n"
        "            fully_shard(part, mp_policy=policy)\n",
        "sharded",
    ),
    Change(
        "a loss in float64",
        "training.py",
        "logits.flatten(0, 1)",
        "logits.flatten(0, 1).double()",
        "training",
    ),
]
HARMLESS = [
    Change("a renamed variable", "model.py", "hidden", "activations"),
    Change("a renamed module", "model.py", "self.up", "self.expansion"),
    Change("comments above", "model.py", "import torch\n", "# A note.\n# Another.\nimport torch\n"),
    Change("reshape for flatten", "model.py", ".flatten(2)", ".reshape(*x.shape)"),
    Change(
        "slices for chunk",
        "model.py",
        "x.chunk(2, dim=-1)",
        "x.split([half, x.shape[-1] - half], dim=-1)",
    ),
    Change("another learning rate", "training.py", "lr=3e-4", "lr=1e-3, weight_decay=0.1"),
    Change(
        "a helper method",
        "model.py",
        HIDDEN + "        return x + self.down(hidden)\n",
        "        return x + self.mlp(self.mlp_norm(x))\n\n"
        "    def mlp(self, x):\n        return self.down(F.gelu(self.up(x)))\n",
    ),
    Change(
        "a check of the shape",
        "model.py",
        "        x = self.embedding(tokens)\n",
        "        assert tokens.dim() == 2\n        x = self.embedding(tokens)\n",
    ),
    Change(
        "gradients cleared first",
        "training.py",
        "    with torch.autocast",
        "    optimizer.zero_grad()\n    with torch.autocast",
    ),
    Change(
        "a sum in the other order", "model.py", "x + self.down(hidden)", "self.down(hidden) + x"
    ),
]


def run(folder):
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    return judged(folder, "h100", HARMFUL, HARMLESS)
