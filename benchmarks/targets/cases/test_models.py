"""Public models at their full size. Each test notes how long its case took."""

import os
import resource
import time

import pytest
import torch
import transformers
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import parallel

LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
LLAMA_70B |= {"num_attention_heads": 64, "num_key_value_heads": 8}


@pytest.fixture
def count(devperf):
    def timed(*args, **kwargs):
        start = time.perf_counter()
        devperf(*args, **kwargs)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        with open(os.environ["COSTS"], "w") as file:  # noqa: PTH123
            file.write(f"{time.perf_counter() - start:.1f} s, {memory} MiB")

    return timed


def built(kind, config, dtype=torch.bfloat16):
    with torch.device("cuda"):
        return kind(config).to(dtype)


def llama(dtype=torch.bfloat16, **sizes):
    config = transformers.LlamaConfig(use_cache=False, **sizes)
    return built(transformers.LlamaForCausalLM, config, dtype)


def text(batch, length):
    tokens = torch.randint(30000, (batch, length), device="cuda")
    return {"input_ids": tokens, "labels": tokens}


def training(model, batch, **options):
    optimizer = torch.optim.AdamW((p for p in model.parameters() if p.requires_grad), **options)

    def step():
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def test_llama_7b(count):
    count(training(llama(), text(1, 2048)))


def test_llama_7b_called_before(count):
    step = training(llama(), text(1, 2048))
    step()
    count(step)


@pytest.mark.devperf(group=64)
def test_llama_70b_fsdp2(count):
    with torch.device("meta"):  # no GPU could hold it before it is sharded
        config = transformers.LlamaConfig(use_cache=False, **LLAMA_70B)
        model = transformers.LlamaForCausalLM(config).train()
    model.gradient_checkpointing_enable()
    for part in (*model.model.layers, model):
        fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    count(training(model.to_empty(device="cuda"), text(1, 4096)))


@pytest.mark.devperf(group=64)
def test_llama_ddp(count):
    model = torch.nn.parallel.DistributedDataParallel(llama(num_hidden_layers=8))
    count(training(model, text(1, 2048)))


@pytest.mark.devperf(group=8)
def test_llama_tensor_parallel(count):
    mesh = torch.distributed.device_mesh.init_device_mesh("cuda", (8,))
    model = llama(num_hidden_layers=8)
    columns = [f"self_attn.{name}_proj" for name in "qkv"] + ["mlp.gate_proj", "mlp.up_proj"]
    plan = {name: parallel.ColwiseParallel() for name in columns}
    plan |= {name: parallel.RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")}
    for layer in model.model.layers:
        parallel.parallelize_module(layer, mesh, plan)
    count(training(model, text(1, 2048), foreach=False))


def test_llama_compiled(count):
    pytest.importorskip("triton")
    step = training(torch.compile(llama(num_hidden_layers=2)), text(1, 2048), fused=True)
    step()
    count(step)


def test_llama_7b_lora(count):
    peft = pytest.importorskip("peft")
    count(training(peft.get_peft_model(llama(), peft.LoraConfig(r=16)), text(1, 2048)))


@pytest.mark.parametrize("experts", ["grouped_mm", "eager"])
def test_mixtral(count, experts):
    config = transformers.MixtralConfig(num_hidden_layers=2, experts_implementation=experts)
    count(training(built(transformers.MixtralForCausalLM, config), text(1, 2048), fused=True))


def test_bert_with_loss_scaling(count):
    model = transformers.BertForMaskedLM(transformers.BertConfig()).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler()
    batch = text(16, 512)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = model(**batch).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    count(step)


@pytest.mark.parametrize("name", ["ViT", "ResNet"])
def test_vision(count, name):
    kind = getattr(transformers, f"{name}ForImageClassification")
    model = built(kind, getattr(transformers, f"{name}Config")(), torch.float32)
    images = torch.randn(64, 3, 224, 224, device="cuda")
    labels = torch.zeros(64, dtype=torch.long, device="cuda")
    count(training(model, {"pixel_values": images, "labels": labels}))


def test_pretrained_whisper(count):
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny").cuda()
    count(model.generate, torch.randn(2, 80, 3000, device="cuda"), max_new_tokens=8, language="en")


def test_pretrained_gpt2(count):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").cuda()
    prompt = text(1, 16)["input_ids"]
    count(model.generate, prompt, max_new_tokens=16, do_sample=True, top_p=0.9, pad_token_id=0)
