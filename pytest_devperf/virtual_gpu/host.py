"""Running an operator with the CPU's kernel, on the memory of the virtual GPU's tensors."""

import contextlib
import struct
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .shapes import mapped
from .values import HOST, on_the_host

_CUDA_STATE = struct.Struct("QQ")  # a seed and an offset
_OFFSET_STEP = 4  # CUDA's offsets are multiples of this


def run_on_the_host(overload: Any, args: Any, kwargs: Any) -> Any:
    if torch.Tag.nondeterministic_seeded not in overload.tags:
        return run_with_the_hosts_generator(overload, args, kwargs)
    with drawing_from(generator_among(args, kwargs)):
        return run_with_the_hosts_generator(overload, args, kwargs)


def run_with_the_hosts_generator(overload: Any, args: Any, kwargs: Any) -> Any:
    named = {name: mapped(_for_the_cpu, value) for name, value in kwargs.items()}
    return overload(*mapped(_for_the_cpu, args), **named)


def _for_the_cpu(value: Any) -> Any:
    if isinstance(value, Tensor):
        return on_the_host(value)
    if isinstance(value, torch.device):
        return HOST
    return None if isinstance(value, torch.Generator) else value


def generator_among(args: Any, kwargs: Any) -> torch.Generator:
    given = (each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator))
    return next(given, torch.cuda.default_generators[torch.cuda.current_device()])


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Inside, the CPU's default generator has this seed. Afterwards it is as it was."""
    own = torch.default_generator.get_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.default_generator.set_state(own)


def drawing_from(generator: torch.Generator) -> contextlib.AbstractContextManager[None]:
    """A CPU kernel takes only the CPU's generators, so that one stands in for this."""
    state = generator.get_state()
    if len(state) != _CUDA_STATE.size:  # see generators.py
        twin = torch.Generator().set_state(state)
        seed = int(torch.randint(1 << 32, (), generator=twin, device=HOST))
        generator.set_state(twin.get_state())
        return seeded(seed)
    seed, offset = _CUDA_STATE.unpack(bytes(state.tolist()))
    generator.set_offset(offset + _OFFSET_STEP)
    return seeded(hash((seed, offset)) % (1 << 32))
