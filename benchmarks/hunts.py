"""Finding a loss: its module, its commit, and how long a large history takes."""

import json
import os
import random
import re
import subprocess
import sys
import time

from pytest_devperf.verdicts.baselines.store import BASELINES

from .accuracy.tables import share
from .references import neighbour
from .runs import cases, pytest

# In each trial one module of a 12-layer Llama repeats some work, for a loss of 15 to 25%.
LLAMA = """
import json, os, pytest, random, time, torch
from transformers import LlamaConfig, LlamaModel

class SlowBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, work):
        ctx.work = work
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        ctx.work()
        return gradient, None

X = torch.randn(64, 256)
WORK = {
    "products": lambda: X @ X.T,
    "copies": lambda: X.t().contiguous().t().contiguous(),
    "float64": lambda: X.double().exp().float(),
    "python": lambda: json.dumps([str(i) for i in range(200)]),
    "backward": lambda: X.tanh().sum(0),
}
PARTS = "mlp", "self_attn", "input_layernorm", "mlp.down_proj", "self_attn.o_proj"

def best(work):
    return min(-time.perf_counter() + (work(), time.perf_counter())[1] for _ in range(5))

@pytest.mark.parametrize("trial", range(int(os.environ["TRIALS"])))
def test_llama(devperf, trial):
    rng, kind = random.Random(trial), list(WORK)[trial % len(WORK)]
    sizes = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 344}
    config = LlamaConfig(**sizes, num_hidden_layers=12, num_attention_heads=4, use_cache=False)
    model, tokens = LlamaModel(config).requires_grad_(kind == "backward"), torch.arange(48)[None]

    def call(tokens):
        out = model(tokens).last_hidden_state
        weight = model.embed_tokens.weight
        return torch.autograd.grad(out.sum(), weight) if out.requires_grad else out

    path, loss = f"layers.{rng.randrange(12)}.{rng.choice(PARTS)}", rng.uniform(0.18, 0.33)
    if os.environ.get("PLANT"):
        if not os.path.exists(saved := f"repeats{trial}"):
            open(saved, "w").write(str(round(loss * best(lambda: call(tokens)) / best(WORK[kind]))))
        repeats, module = int(open(saved).read()), model.get_submodule(path)
        forward = module.forward

        def work():
            for _ in range(repeats):
                WORK[kind]()

        def slower(*args, **kwargs):
            out = forward(*args, **kwargs)
            if kind != "backward":
                return (work(), out)[1]
            first = SlowBackward.apply(out[0] if isinstance(out, tuple) else out, work)
            return (first, *out[1:]) if isinstance(out, tuple) else first

        module.forward = slower
        open(f"truth{trial}", "w").write(f"{kind} {path}")
    devperf(call, tokens)
"""


def where(folder, trials=70):
    options = "--devperf-checks=time"
    pytest(folder, LLAMA, "--devperf-update", options, env=os.environ | {"TRIALS": "5"})
    [path] = (folder / "baselines").iterdir()
    entries = list(BASELINES.read(path).values())
    BASELINES.write(path, {f"test_it.py::test_llama[{n}]": entries[n % 5] for n in range(trials)})
    judged = cases(folder, LLAMA, options, env=os.environ | {"TRIALS": str(trials), "PLANT": "1"})
    right = {}
    for trial, case in enumerate(judged):
        kind, truth = (folder / f"truth{trial}").read_text().split()
        if case["verdict"] == "regressed":
            named = re.search(r"extra time is in ([\w.*]+)", case["reason"])
            right.setdefault(kind, []).append(bool(named) and named[1] == truth)
    every = [hit for hits in right.values() for hit in hits]
    yield f"{len(every)} of {trials} trials failed"
    yield f"the exact module is named first in {share(sum(every), len(every))}"
    yield ", ".join(f"{kind} {sum(hits)}/{len(hits)}" for kind, hits in right.items())
    yield f"the shares take {len(json.dumps(entries[0]['shares'])):,} bytes of the baseline"


LIBRARY = "import torch\n\ndef run(x):\n    return [torch.{0}(x) for _ in range({1})][0]  # {2}\n"
TEST = """
import library, torch

def test_it(devperf):
    devperf(library.run, torch.rand(256, 256))
"""


def _history(folder, culprit, operator):
    """64 commits after the first. From the culprit on, the call does 10 operations for 9."""
    folder.mkdir()
    git = ["git", "-C", folder, "-c", "user.name=benchmark", "-c", "user.email=b@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    (folder / "test_it.py").write_text(TEST)
    for number in range(65):
        (folder / "library.py").write_text(
            LIBRARY.format(operator, 9 + (number >= culprit), number)
        )
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-qm", str(number)], check=True)
    return subprocess.check_output([*git, "rev-list", "--reverse", "HEAD"], text=True).split()


def bisect(folder, trials=20, steady=3):
    rng, right, seconds, silent = random.Random(0), 0, [], 0
    with neighbour(True):
        for trial in range(trials + steady):
            culprit, own = rng.randint(1, 64) if trial < trials else 99, folder / str(trial)
            commits = _history(own, culprit, ("tanh", "erf", "sin", "sigmoid")[trial % 4])
            command = [sys.executable, "-m", "pytest_devperf", "bisect", commits[0], commits[-1]]
            start = time.perf_counter()
            subprocess.run([*command, "--json=../answer.json"], cwd=own, capture_output=True)
            named = json.loads((folder / "answer.json").read_text())["first_bad"]
            (folder / "answer.json").unlink()
            if trial < trials:
                right += named == commits[culprit]
                seconds.append(time.perf_counter() - start)
            else:
                silent += named is None
    yield f"{right} of {trials} losses found, in {min(seconds):.0f} to {max(seconds):.0f} s"
    yield f"with no loss, {silent} of {steady} name no commit"


def large_history(folder, runs=1000, count=1000):
    """Every record is one real case's, many times over, so the files have their real size."""
    source = "import torch\ndef test_it(devperf): devperf(torch.exp, torch.rand(512, 512))"
    pytest(folder, source, "--devperf-update")
    cases(folder, source)
    record = json.loads((folder / "run.json").read_text())
    case = json.dumps(record.pop("cases")[0], separators=(",", ":"))
    listed = ",\n".join(case.replace("::test_it", f"::test_{n}") for n in range(count))
    (folder / "first.json").write_text(f'{json.dumps(record)[:-1]}, "cases": [{listed}]}}')
    (folder / "runs").mkdir()
    for run in range(runs):
        os.link(folder / "first.json", folder / "runs" / f"{run}.json")
    start = time.perf_counter()
    command = [sys.executable, "-m", "pytest_devperf", "history", "runs", "--html=page.html"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    size = runs * (folder / "first.json").stat().st_size / 1e9
    yield f"{runs} runs of {count} cases, {size:.1f} GB, take {time.perf_counter() - start:.0f} s"


BENCHMARKS = (where, bisect, large_history)
