"""A GPT of 1.4 billion parameters. With no GPU: pytest --devperf-target=h100"""

import pytest
import torch
from model import GPT, Config
from training import make_optimizer, shard, train_step

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU or a target")


@pytest.fixture
def model():
    with torch.device("cuda"):
        return GPT(Config())


def tokens(batch, length):
    return torch.randint(Config.vocabulary, (batch, length), device="cuda")


def test_training_step(devperf, model):
    devperf(train_step, model, make_optimizer(model), tokens(8, 2049))


def test_generation(devperf, model):
    model = model.bfloat16().eval()
    devperf(model.generate, tokens(8, 512), 4)


def test_compiled_block(devperf, model):
    pytest.importorskip("triton")
    block = torch.compile(model.blocks[0].bfloat16())
    x = torch.randn(8, 2048, Config.width, device="cuda", dtype=torch.bfloat16)
    with torch.no_grad():
        devperf(block, x, torch.arange(2048, device="cuda"))


@pytest.mark.devperf(group=64)
def test_sharded_step(devperf, model):
    model = shard(model)
    devperf(train_step, model, make_optimizer(model), tokens(4, 2049))
