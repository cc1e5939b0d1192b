"""What a rank hears from its neighbours, of which none runs at the same time.

Rank 0 runs first. Each other stage is assumed to pass on what the last one that ran did.
"""

import dataclasses
from typing import Any

import torch

from ..errors import CannotRun
from .imports import when_imported

dist: Any = torch.distributed
_UNKNOWN = (
    "nothing tells what the rank before it sends. Have rank 0 run first, as with ranks=[0, 7]"
)


class _Neighbours:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.have_been_met = False
        self.objects: list[Any] | None = None  # the last that were sent


neighbours = _Neighbours()


def adapt_pipelines() -> None:
    for module in (dist, dist.distributed_c10d):
        module.send_object_list = _send_objects
        module.recv_object_list = _receive_objects
    when_imported("torch.distributed.pipelining.schedules", _adapt_schedules)
    when_imported("torch.distributed.pipelining.stage", _adapt_stages)


def _send_objects(objects: list[Any], *args: Any, **kwargs: Any) -> None:
    neighbours.have_been_met = True
    neighbours.objects = list(objects)


def _receive_objects(objects: list[Any], src: int | None = None, *args: Any, **kwargs: Any) -> int:
    if neighbours.objects is None:
        raise CannotRun("recv_object_list", _UNKNOWN)
    objects[:] = neighbours.objects
    return src or 0


def _adapt_schedules(schedules: Any) -> None:
    """The stages would vote on whether to infer their shapes."""

    def decide(schedule: Any, stages: list[Any], has_backward: bool, *rest: Any) -> None:
        modes = schedules.InferenceMode
        for stage in (each for each in stages if hasattr(each, "_user_meta")):
            is_dynamic = modes.needs_dynamic(stage._user_meta, has_backward)
            stage._inference_mode = modes.DYNAMIC if is_dynamic else modes.STATIC

    schedules._PipelineSchedule._warmup_p2p = decide


def _adapt_stages(stages: Any) -> None:
    def send(stage: Any, meta: Any, destination: int) -> None:
        if destination > stage.stage_index:
            _send_objects([meta])

    def receive(stage: Any, source: int) -> Any:
        if source > stage.stage_index:  # the gradients of what it has sent
            return stages._StageBackwardMeta(tuple(map(_gradient_of, stage._stage_meta.outputs)))
        objects = [None]
        _receive_objects(objects)
        return objects[0]

    stages.PipelineStage._send_meta = send
    stages.PipelineStage._recv_meta = receive


def _gradient_of(meta: Any) -> Any:
    return dataclasses.replace(meta, requires_grad=False) if meta and meta.requires_grad else None
