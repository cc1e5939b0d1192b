"""Real models: each timed call does the first call's work, and all ends as after one call."""

import copy

import pytest
import torch
from measuring import Log, measure
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM, StaticCache
from virtual_machine import spend

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

IDS = torch.arange(16).view(1, 16)
CACHES = {
    "dynamic": lambda config: DynamicCache(config=config),
    "static": lambda config: StaticCache(config=config, max_cache_len=18),
}


@pytest.fixture
def model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2))
    model.lm_head.register_forward_hook(lambda *_: spend(4000))
    return model.eval()


def logged(model):
    """The sum of each call's logits."""
    log = Log()
    model.lm_head.register_forward_hook(lambda module, x, y: log.add(float(y.detach().sum())))
    return log


@pytest.mark.parametrize("stage", ["prefill", "decode"])
@pytest.mark.parametrize("kind", CACHES)
@torch.no_grad()
def test_a_kv_cache(model, kind, stage):
    cache, ids = CACHES[kind](model.config), IDS
    if stage == "decode":
        model(IDS, past_key_values=cache)
        ids = IDS[:, :1]
    twin, log = copy.deepcopy(cache), logged(model)
    model(ids, past_key_values=twin)
    case = measure(model, ids, past_key_values=cache, log=log)
    assert (set(log.timed), case.drift) == ({log.all[0]}, "")
    assert cache.get_seq_length() == twin.get_seq_length() == 16 + (stage == "decode")
    assert torch.equal(cache.layers[1].keys, twin.layers[1].keys)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("do_sample", [False, True])
def test_generate(model, cache, do_sample):
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "cache_implementation": cache}
    case = measure(model.generate, IDS, do_sample=do_sample, **options)
    assert (case.value.shape, round(case.microseconds), case.drift) == ((1, 19), 12_000, "")


def test_a_training_step(model):
    def trainer(model):
        optimizer = torch.optim.AdamW(model.train().parameters())

        def step():
            model(IDS, labels=IDS).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()

        return step

    trainer(twin := copy.deepcopy(model))()
    log = logged(model)
    case = measure(trainer(model), log=log)
    assert (set(log.timed), case.drift) == ({log.all[0]}, "")
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
