"""Process groups in which this process is one rank, and every other rank holds what it holds."""

import contextlib
import functools
import importlib
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from ..compat.torch_internals import never_compile
from ..compat.torch_operators import tensors_among
from . import native, values
from .listening import Finished, report_order
from .pipelines import neighbours
from .registry import register

dist: Any = torch.distributed
_BACKEND = "fake"


def adapt_distributed() -> None:
    """A test's own groups are virtual too, whichever backend it names."""
    from torch.testing._internal.distributed import fake_pg  # noqa: F401 - it adds the backend

    c10d: Any = dist.distributed_c10d
    make_group = c10d._new_process_group_helper

    def new_group(size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs["device_id"] = None
        return make_group(size, rank, ranks, c10d.Backend(_BACKEND), *args, **kwargs)

    c10d._new_process_group_helper = new_group
    _adapt_joining(c10d)
    _adapt_waiting()
    c10d._NCCL_AVAILABLE = True
    vars(c10d).setdefault("ProcessGroupNCCL", type("ProcessGroupNCCL", (), {}))  # none is made
    c10d.default_pg_nccl_timeout = c10d.default_pg_timeout
    c10d.Backend.default_device_backend_map["cuda"] = _BACKEND
    for name, kernel in _kernels():
        for key in ("CUDA", "CPU"):
            register(f"c10d::{name}", kernel, key)


@contextlib.contextmanager
def assumed_ranks() -> Iterator[None]:
    with torch.library._scoped_library("c10d", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch tells of each kernel that is replaced
            for name, kernel in _kernels():
                library.impl(name, kernel, "CPU")
        yield


def _kernels() -> Iterator[tuple[str, Callable[..., Any]]]:
    for name, collective in _COLLECTIVES.items():
        if hasattr(torch.ops.c10d, name):
            yield name, functools.partial(_run, getattr(torch.ops.c10d, name).default, collective)


def _adapt_joining(c10d: Any) -> None:
    """A script's own default group waits for no other rank, and is the one that it was given."""
    initialize = c10d.init_process_group

    @functools.wraps(initialize)
    def init_process_group(*args: Any, **kwargs: Any) -> None:
        given = inspect.signature(initialize).bind(*args, **kwargs).arguments
        size = given.get("world_size", -1)
        size = size if size > 0 else int(os.environ.get("WORLD_SIZE", 1))
        if dist.is_initialized() and dist.get_world_size() == size:
            return
        rank = given.get("rank", -1)
        rank = rank if rank >= 0 else int(os.environ.get("RANK", 0))
        _forget_meshes()
        initialize(_BACKEND, store=dist.HashStore(), rank=rank % size, world_size=size)

    for module in (c10d, dist, dist.device_mesh):
        module.init_process_group = init_process_group


def _adapt_waiting() -> None:
    """On a GPU it is the current stream that waits for a collective, and not the host."""
    wait = dist.Work.wait

    def noted_wait(work: Any, *args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(RuntimeError):  # a batch of them has no results
            results = tensors_among(work.get_future().value())
            report_order(native.call("current_stream"), Finished(results))
        return wait(work, *args, **kwargs)

    dist.Work.wait = never_compile(noted_wait)


def ranks_of(arguments: Mapping[str, Any]) -> tuple[int, ...]:
    """Those that take part in a collective, given its operator's arguments."""
    group = arguments.get("process_group", arguments.get("group_name"))
    if isinstance(group, str):
        group = dist.distributed_c10d._resolve_process_group(group)
    elif isinstance(group, torch.ScriptObject):
        group = dist.ProcessGroup.unbox(group)
    members = _members(group)
    peer = arguments.get("dst", arguments.get("src"))
    return tuple(sorted((dist.get_rank(), members[peer]))) if type(peer) is int else members


@functools.lru_cache(maxsize=64)
def _members(group: Any) -> tuple[int, ...]:
    return tuple(dist.get_process_group_ranks(group))


def _forget_meshes() -> None:
    """DTensor would take another rank's mesh for this one's."""
    if "torch.distributed.tensor" in sys.modules:
        debug = importlib.import_module("torch.distributed.tensor.debug")
        getattr(debug, "_clear_sharding_prop_cache", int)()
        torch._subclasses.FakeTensorMode.cache_clear()


def join(size: int, rank: int) -> None:
    """Make the default process group."""
    dist.init_process_group(_BACKEND, world_size=size, rank=rank)


def _run(overload: Any, collective: Callable[..., Any], *args: Any) -> Any:
    buffers = [each for each in args if isinstance(each, Tensor | list)]
    outputs = tensors_among(buffers[0])
    inputs = tensors_among(buffers[1]) if len(buffers) > 1 else []
    collective(outputs, inputs)
    neighbours.have_been_met |= overload._opname.startswith(("send", "recv"))
    done: Any = torch.futures.Future()
    done.set_result(outputs)
    work = torch._C._distributed_c10d._create_work_from_future(done).boxed()  # type: ignore[attr-defined]
    return (buffers[0], work) if len(overload._schema.returns) > 1 else work


def _keep(outputs: list[Tensor], inputs: list[Tensor]) -> None:
    """Its own values stay, or it only sends."""


def _receive(outputs: list[Tensor], inputs: list[Tensor]) -> None:
    for output in outputs:
        if output.is_cuda:
            values.mark_unknown(output)


def _combine(outputs: list[Tensor], inputs: list[Tensor]) -> None:
    """This rank's values stand for those of all."""
    for output in outputs:
        if output.is_cuda:
            values.doubt(output)


def _exchange(outputs: list[Tensor], inputs: list[Tensor]) -> None:
    """Each output is filled with copies of an input, or with its start."""
    for place, output in enumerate(outputs):
        if not inputs or not output.is_contiguous():
            continue
        source = inputs[place * len(inputs) // len(outputs)].reshape(-1)[: output.numel()]
        if len(source) and output.numel() % len(source) == 0:
            output.view(-1, len(source)).copy_(source)
    _combine(outputs, inputs)


_COLLECTIVES: dict[str, Callable[[list[Tensor], list[Tensor]], None]] = {
    **dict.fromkeys(("broadcast_", "send", "barrier"), _keep),
    **dict.fromkeys(("allreduce_", "allreduce_coalesced_", "reduce_"), _combine),
    **dict.fromkeys(("recv_", "recv_any_source_"), _receive),
    **dict.fromkeys(("allgather_", "_allgather_base_", "gather_", "scatter_"), _exchange),
    **dict.fromkeys(("allgather_coalesced_", "allgather_into_tensor_coalesced_"), _exchange),
    **dict.fromkeys(("reduce_scatter_", "_reduce_scatter_base_"), _exchange),
    **dict.fromkeys(("reduce_scatter_tensor_coalesced_", "alltoall_", "alltoall_base_"), _exchange),
}
