"""Each test but the trivial ones writes its times to a file."""

import time
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils.flop_counter import FlopCounterMode

from pytest_devperf.counting import count


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def llama(device):
    import transformers

    with torch.device(device):
        config = transformers.LlamaConfig(eos_token_id=None)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def training_step(device):
    model = llama(device)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    tokens = torch.randint(30000, (1, 2048), device=device)

    def step():
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    return step


def test_step(devperf):
    with FakeTensorMode():
        fake = training_step("cpu")
        with FlopCounterMode(display=False):
            peer = seconds(fake)
    step = training_step("cuda")
    counting = seconds(lambda: count(step))
    gating = seconds(lambda: devperf(step))
    Path("times.txt").write_text(
        f"a 7B step: FakeTensorMode with FlopCounterMode {peer:.2f} s; "
        f"count() {counting / peer:.2f} times that, and a whole case {gating / peer:.2f} times"
    )


def test_generation(devperf):
    model = llama("cuda")
    prompt = torch.randint(30000, (1, 128), device="cuda")
    taken = seconds(lambda: devperf(model.generate, prompt, max_new_tokens=256))
    Path("times.txt").write_text(f"256 tokens of a 7B model: {taken:.0f} s")


@pytest.mark.parametrize("size", range(1, 2001))
def test_trivial(devperf, size):
    devperf(torch.neg, torch.ones(size, device="cuda"))
