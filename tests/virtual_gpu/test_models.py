"""Models as transformers has them, and ranks."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

transformers = pytest.importorskip("transformers")
SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 2048,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
}
WIDTH = 4096
WEIGHT_BYTES = WIDTH**2 * 4


def built(kind, **sizes):
    model = getattr(transformers, kind)
    with torch.device("cuda"):
        return model(model.config_class(**sizes)).bfloat16()


def tokens(*shape):
    return torch.randint(1000, shape, device="cuda")


@pytest.mark.parametrize("kind", ["LlamaForCausalLM", "MixtralForCausalLM", "BertForMaskedLM"])
def test_a_training_step_has_six_flops_for_each_weight_and_token(counted, kind):
    model, batch = built(kind, **SIZES), tokens(4, 512)
    case = counted(lambda: model(batch, labels=batch).loss.backward())
    shares = {"embed": 0, "experts": 2 / 8}
    weights = sum(
        next((share for word, share in shares.items() if word in name), 1) * weight.numel()
        for name, weight in model.named_parameters(remove_duplicate=False)
    )
    assert case.counts.flops == pytest.approx(6 * weights * batch.numel(), rel=0.06)


def test_vision_and_speech(counted):
    vision = built("ViTModel", num_hidden_layers=1)
    speech = built("WhisperModel", encoder_layers=1, decoder_layers=1)
    images = torch.randn(8, 3, 224, 224, device="cuda").bfloat16()
    sound = torch.randn(2, 80, 3000, device="cuda").bfloat16()
    for case in (counted(vision, images), counted(speech.encoder, sound)):
        assert {"aten::convolution", "aten::_scaled_dot_product_cudnn_attention"} <= {
            *case.trace.operators
        }


def test_generation_uses_its_cache(counted):
    model, prompt = built("LlamaForCausalLM", **SIZES).eval(), tokens(1, 512)
    cached, uncached = (
        counted(lambda use=use: model.generate(prompt, max_new_tokens=4, use_cache=use))
        for use in (True, False)
    )
    assert uncached.counts.flops > 3 * cached.counts.flops


def collectives_of(counted, model):
    x = torch.randn(64, WIDTH, device="cuda")
    found = counted(lambda: model(x).sum().backward()).counts.collectives
    return {kind: (traffic.calls, traffic.bytes) for kind, traffic in found.items()}


def two_layers():
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False, device="cuda") for _ in range(2)))


@pytest.mark.devperf(group=64)
def test_ddp(counted):
    assert (dist.get_rank(), dist.get_world_size()) == (0, 64)
    model = nn.parallel.DistributedDataParallel(two_layers())
    assert collectives_of(counted, model) == {"allreduce": (2, 2 * WEIGHT_BYTES)}


@pytest.mark.devperf(group=64)
def test_fsdp(counted):
    model = two_layers()
    for module in (*model, model):
        fully_shard(module)
    expected = {"allgather": (4, 4 * WEIGHT_BYTES), "reducescatter": (2, 2 * WEIGHT_BYTES)}
    assert collectives_of(counted, model) == expected


@pytest.mark.devperf(group=8)
def test_tensor_parallelism(counted):
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
    model = parallelize_module(two_layers(), init_device_mesh("cuda", (8,)), plan)
    assert collectives_of(counted, model) == {"allreduce": (1, 64 * WIDTH * 4)}


def test_a_catalogue_collective(devperf):
    devperf.op("allgather", shapes=[[WIDTH, WIDTH]], dtype=torch.float32, group=8)
    assert devperf.result.counts.collectives["allgather"].bytes == WEIGHT_BYTES
