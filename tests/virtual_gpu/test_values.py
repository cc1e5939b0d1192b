"""Made-up values agree with each other, whatever the tensor's size."""

import pytest
import torch

SIZES = [4_000, 100_000, 262_144, 3_000_000, 50_000_000]


def masks_of(size):
    drawn = torch.rand(size, device="cuda")
    weights = torch.randn(size, 64, device="cuda")
    scores = weights @ torch.randn(64, device="cuda")
    return {"drawn": drawn < 0.15, "none": drawn > 2, "scores": scores > 0.5}


@pytest.mark.parametrize("size", SIZES)
def test_a_mask_has_one_answer_to_every_question(counted, size):
    rows = torch.empty(size, 2, device="cuda")
    answers = {}
    for name, mask in masks_of(size).items():
        selected = len(rows[mask])
        others = mask.sum(), mask.count_nonzero(), mask.cpu().sum(), mask.long().sum()
        answers[name] = selected / size, {*map(int, others)} == {selected}, bool(mask.any())
    drawn = pytest.approx(0.15, abs=0.015), True, True
    if answers != {"drawn": drawn, "none": (0, True, False), "scores": (1, True, True)}:
        pytest.fail(str(answers))  # an assert on these would be passed over


@pytest.mark.parametrize("size", SIZES)
def test_labels_stay_in_their_range(counted, size):
    labels = torch.randint(3, (size,), device="cuda")
    counts = torch.bincount(labels, minlength=4).tolist()
    found = labels.min().item(), labels.max().item(), labels.unique().tolist()
    shares = [round(count / size, 1) for count in counts]
    if (found, sum(counts), shares) != ((0, 2, [0, 1, 2]), size, [0.3, 0.3, 0.3, 0]):
        pytest.fail(f"{found} {counts}")


@pytest.mark.parametrize("size", SIZES)
def test_a_reduction_follows_the_values(counted, size):
    x = torch.randn(size // 100, 100, device="cuda")
    ones = torch.ones_like(x)
    figures = (
        x.square().mean(),
        ones.sum() / ones.numel(),
        ones.sum(1).max() / 100,
        x.abs().min() + 1,
    )
    if [each.item() for each in figures] != pytest.approx([1] * 4, abs=0.06):
        pytest.fail(str(figures))
