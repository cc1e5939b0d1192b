"""The code under test: a kernel, slowed by a given loss without a change in its operators."""

import json
import os
from time import perf_counter

import torch
from kernels import KERNELS

# Each case is [kernel, planted loss in percent, a number that tells repeats apart].
CASES = json.loads(os.environ["CASES"])
PLANTING = True  # the base of a paired run has this off


class Slowed(torch.nn.Module):
    """Only for modules, so that their parameters are still found."""

    def __init__(self, module, loss):
        super().__init__()
        self.module, self.forward = module, _slowed(module, loss)


def _slowed(fn, loss):
    stretch = 1 / (1 - loss / 100)

    def slowed(*args):
        start = perf_counter()
        result = fn(*args)
        end = start + (perf_counter() - start) * stretch
        while perf_counter() < end:
            pass
        return result

    return slowed


def build(kernel, loss):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    fn, *args = KERNELS[kernel]()
    wrap = Slowed if isinstance(fn, torch.nn.Module) else _slowed
    return wrap(fn, loss if PLANTING else 0), *args
