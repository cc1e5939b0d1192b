"""Three ways to add up each row of a matrix. Which is fastest depends on the shape."""

import torch

from pytest_devperf import tuned


def row_sums(x):
    return x.sum(-1)


def as_product(x):
    return x @ x.new_ones(x.shape[-1])


def column_by_column(x):
    total = x[:, 0].clone()
    for column in x.unbind(-1)[1:]:
        total += column
    return total


CANDIDATES = {"sum": row_sums, "product": as_product, "columns": column_by_column}

# In production: the stored winner for these arguments, or else the first candidate.
fastest_row_sums = tuned(CANDIDATES, "baselines")

if __name__ == "__main__":
    print(fastest_row_sums(torch.ones(100_000, 2)))
