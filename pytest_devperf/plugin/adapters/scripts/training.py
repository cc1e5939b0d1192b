"""A script that steps an optimizer. One of its steps is the case."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import pytest
import torch

from .... import virtual_gpu
from ....calls.call import Call
from ....calls.options import CaseOptions
from ....cases.step_case import ONLY_ON_A_TARGET, StepCase
from ....compat.torch_internals import join_fake_group
from ....counting.step_recording import run_steps
from ....errors import CaseError
from ...runtime.case_runs import origin_of, run_case, with_rank
from ...runtime.identity import device_of
from ...runtime.runtime import Runtime
from .outputs import writes_undone

dist: Any = torch.distributed


def gate_a_step(item: pytest.Item, script: Callable[[], None]) -> None:
    __tracebackhide__ = True
    runtime = Runtime.of(item.config)
    settings = runtime.settings
    call = Call(script)
    if not settings.target:
        with writes_undone(item) as keep:
            run_steps(call, 1, on_end=_refuse)
            keep()  # it never stepped, so it may be a benchmark that times through another module
        return
    options = CaseOptions(step=settings.script_step, group=settings.script_group or 1)
    options = with_rank(item, options)
    case = StepCase(call, runtime.cases.conditions(device_of(item), options), item.path.stem)
    case.record()  # outside the gate, so that the script's own faults are told as such
    run_case(item, case, options, origin_of(item, options))


def _refuse() -> None:
    raise CaseError(ONLY_ON_A_TARGET.format("it steps an optimizer, and a training script"))


@contextlib.contextmanager
def as_under_torchrun(size: int, is_virtual: bool) -> Iterator[None]:
    """The script makes its own process group. On a virtual GPU its rank has been chosen."""
    rank = dist.get_rank() if dist.is_initialized() else 0
    per_node = min(size, 8)
    variables = {
        **dict.fromkeys(("RANK", "ROLE_RANK"), rank),
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), size),
        "LOCAL_RANK": 0,
        "LOCAL_WORLD_SIZE": per_node,
        "GROUP_RANK": rank // per_node,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 29500,
        "TORCHELASTIC_RUN_ID": "none",
    }
    _leave()
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, {k: str(v) for k, v in variables.items()}))
        stack.callback(_leave)
        if not is_virtual:
            stack.enter_context(mock.patch.object(dist, "init_process_group", _joining(size)))
            stack.enter_context(virtual_gpu.assumed_ranks())
        yield


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _joining(size: int) -> Callable[..., None]:
    """The other ranks are only assumed."""
    initialize = dist.init_process_group

    def join(*args: Any, **kwargs: Any) -> None:
        inspect.signature(initialize).bind(*args, **kwargs)  # so that a wrong call still fails
        join_fake_group(initialize, size)

    return join
