"""The libraries that kernel teams use, on a real GPU. No test here depends on a time."""

import functools

import measuring
import pytest
import torch
import torch.distributed as dist
from measuring import Log

from pytest_devperf.devices.ranks.world import World
from pytest_devperf.verdicts.checks.selection import selected

measure_on = functools.partial(measuring.measure_on, checks=selected(on_accelerator=True))


def test_a_decode_step_always_meets_the_same_cache(cuda):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 128}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2)
    model, log = transformers.LlamaForCausalLM(config).to(cuda.device).eval(), Log()
    prompt = torch.randint(100, (1, 64), device=cuda.device)
    cache = transformers.DynamicCache(config=config)

    def decode():
        log.add(cache.get_seq_length())
        return model(prompt[:, :1], past_key_values=cache).logits

    with torch.no_grad():
        model(prompt, past_key_values=cache)
        case = measure_on(cuda, decode, log=log)
    assert (set(log.timed), cache.get_seq_length(), case.drift) == ({64}, 65, "")


@pytest.mark.parametrize("kind", ["foreach", "fused"])
def test_a_training_step_ends_as_after_one_call(cuda, kind):
    def trained(run):
        torch.manual_seed(0)
        layers = torch.nn.Linear(256, 256), torch.nn.BatchNorm1d(256), torch.nn.Dropout()
        model = torch.nn.Sequential(*layers).to(cuda.device)
        optimizer = torch.optim.AdamW(model.parameters(), **{kind: True})
        x = torch.randn(32, 256, device=cuda.device)

        def step():
            model(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

        step()
        run(step)
        return model.state_dict(), torch.rand(4, device=cuda.device)

    measured = trained(lambda step: measure_on(cuda, step))
    torch.testing.assert_close(measured, trained(lambda step: step()), rtol=0, atol=0)


@pytest.mark.parametrize("warmed", [0, 3])
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_functions_result_stays_valid(cuda, mode, warmed):
    torch.compiler.reset()
    compiled = torch.compile(lambda x: (x.sin() + 1).softmax(-1), mode=mode)
    x = torch.randn(512, 1024, device=cuda.device)
    for _ in range(warmed):
        compiled(x)
    case = measure_on(cuda, compiled, x)
    assert not case.drift
    torch.testing.assert_close(case.value, (x.sin() + 1).softmax(-1))


@pytest.mark.parametrize("graph", [False, True])
def test_an_autotuned_triton_kernel_that_works_in_place(cuda, graph):
    triton = pytest.importorskip("triton")
    tl = triton.language
    configurations = [triton.Config({"BLOCK": size}) for size in (256, 2048)]

    @triton.autotune(configurations, key=["count"], restore_value=["data"])
    @triton.jit
    def double(data, count, BLOCK: tl.constexpr):
        places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(data + places, 2 * tl.load(data + places))

    def launch(x):
        double[lambda meta: (x.numel() // meta["BLOCK"],)](x, x.numel())

    x = torch.ones(1 << 20, device=cuda.device)
    case = measure_on(cuda, launch, x, options={"graph": graph})
    assert (x == 2).all()
    assert (case.work.total_bytes, case.drift) == (2 * x.nbytes, "")


@pytest.mark.parametrize("graph", [False, True])
def test_nccl_with_one_rank(cuda, graph, tmp_path):
    world = World(dist.FileStore(str(tmp_path / "store"), 1), 0, 1, 1, timeout=30)
    comm, group = world.join(1, cuda)
    try:
        x, y = torch.ones(1 << 20, device=cuda.device), torch.zeros(1 << 20, device=cuda.device)
        measure_on(group, dist.all_to_all_single, y, x, options={"graph": graph})
        comm.wait_all()
        assert (dist.get_backend(), y.sum()) == ("nccl", len(y))
    finally:
        world.leave()
