"""One step of a loop is a case, and so is each chosen rank."""

import itertools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

WIDTH = 1024
PRODUCT = 2 * WIDTH**3  # a layer has one forward, and one for its weight's gradient


def layer():
    return nn.Linear(WIDTH, WIDTH, bias=False, device="cuda")


def differentiate(model):
    model(torch.ones(WIDTH, WIDTH, device="cuda")).sum().backward()


def test_a_step_has_its_accumulation_and_the_loop_is_stopped(counted):
    seen = []

    def train():
        model = layer()
        optimizer = torch.optim.AdamW(model.parameters())
        try:
            for step in itertools.count(1):
                for _ in range(step):
                    differentiate(model)
                optimizer.step()
                optimizer.zero_grad()
        except Exception:
            seen.append("caught")
        finally:
            seen.append(step)

    case = counted(train, step=3)
    assert (case.counts.flops, seen) == (3 * 2 * PRODUCT, [3])
    assert case.memory.by_kind["optimizer state"] >= 2 * 4 * WIDTH**2


@pytest.mark.parametrize(("width", "leaked"), [(WIDTH, 4 * WIDTH**2), (1, 0)])
def test_a_step_leaks_if_it_keeps_more_than_its_losses(counted, width, leaked):
    def train():
        model = layer()
        optimizer = torch.optim.AdamW(model.parameters())
        kept = []
        while True:
            differentiate(model)
            kept.append(torch.ones(width, width, device="cuda"))
            optimizer.step()
            optimizer.zero_grad()

    assert counted(train, step=3).observations.metrics.leak.bytes == leaked


@pytest.mark.parametrize("share_a_loss", [True, False])
def test_a_step_ends_with_its_last_optimizer(counted, share_a_loss):
    def train():
        layers = layer(), layer()
        optimizers = [torch.optim.SGD(each.parameters()) for each in layers]
        while True:
            for each, optimizer in zip(layers, optimizers, strict=True):
                differentiate(each)
                if not share_a_loss:
                    optimizer.step()
                    optimizer.zero_grad()
            for optimizer in optimizers if share_a_loss else ():
                optimizer.step()
                optimizer.zero_grad()

    assert counted(train, step=3).counts.flops == 2 * 2 * PRODUCT


def test_a_loop_may_update_its_weights_by_hand(counted):
    def train():
        model = layer()
        while True:
            differentiate(model)
            differentiate(model)
            model.weight.data -= 0.1 * model.weight.grad
            model.weight.grad = None

    assert counted(train, step=2).counts.flops == 2 * 2 * PRODUCT


def test_the_trainer_of_transformers(counted, tmp_path):
    pytest.importorskip("accelerate")
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_embd=256, n_head=4, vocab_size=1024)
    tokens = torch.randint(1024, (128,))
    data = [{"input_ids": tokens, "labels": tokens}] * 256

    def flops_of(batches):
        arguments = transformers.TrainingArguments(tmp_path, gradient_accumulation_steps=batches)
        model = transformers.GPT2LMHeadModel(config)
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        return counted(trainer.train, step=2).counts.flops

    assert flops_of(3) == 3 * flops_of(1) > 0


RANKS = []


@pytest.mark.devperf(group=4)
def test_a_pipeline_runs_as_its_first_and_its_last_stage(devperf):
    rank = dist.get_rank()
    stage = PipelineStage(layer(), rank, 4, torch.device("cuda"))
    schedule = Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)
    x = torch.ones(WIDTH, WIDTH, device="cuda")
    devperf(lambda: schedule.step(target=x) if rank else schedule.step(x))
    RANKS.append(rank)
    assert devperf.result.counts.flops == (3 if rank else 2) * PRODUCT
    assert any("bubble" in note for note in devperf.result.notes)


@pytest.mark.devperf(group=8, ranks=[2, -1])
def test_ranks_may_be_chosen(devperf):
    devperf(dist.all_reduce, torch.ones(8, device="cuda"))
    RANKS.append(dist.get_rank())


def test_each_rank_has_run(counted):
    counted(torch.ones, 1)
    assert RANKS == [0, 3, 2, 7]
