"""Which of the tensors that a call can reach it uses, and so which must be cold."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..calls.first_call import FirstCall
from ..calls.frames import frames_of
from ..calls.tensors import count_bytes, is_leaf, tensors_in
from ..compat.torch_internals import compiled_versions
from ..errors import as_repeat


def used_tensors(first: FirstCall, notable_bytes: float) -> list[Tensor]:
    """Those in plain sight count as used. If the rest are notable, one more call tells."""
    call = first.call
    used = {id(t): t for t in (*call.arguments, *call.owned, *call.captured)}
    gradients = {id(tensor.grad) for tensor in first.reach.tensors if is_leaf(tensor)}
    reached = *first.reach.tensors, *first.state.initialized_tensors
    others = [t for t in reached if id(t) not in used and id(t) not in gradients]
    if not first.conditions.on_any_rank(count_bytes(others) >= notable_bytes):
        return list(used.values())
    if _runs_compiled_code(first):  # watching would compile it again
        return [*used.values(), *others]
    watch = _Watch()
    with _another_call(first) as work, watch:
        work()
    watch.seen.update(map(id, first.state.written))
    return [*used.values(), *(tensor for tensor in others if id(tensor) in watch.seen)]


def _runs_compiled_code(first: FirstCall) -> bool:
    """What other tests have compiled must not change how this case is measured."""
    on_any_rank = first.conditions.on_any_rank
    versions = {id(version) for version, _ in compiled_versions()}
    if not on_any_rank(versions):
        return False
    with _another_call(first) as work:
        frames = frames_of(work)
    return on_any_rank(any(id(frame.code) in versions for frame in frames))


@contextlib.contextmanager
def _another_call(first: FirstCall) -> Iterator[Callable[[], object]]:
    with as_repeat():
        yield first.one_call()
    first.conditions.device.synchronize()


class _Watch(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[int] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        is_property = getattr(func, "__name__", "") == "__get__"
        if isinstance(result, Tensor) or not is_property:  # a shape or a dtype reads no values
            self.seen.update(map(id, tensors_in((args, kwargs))))
        return result
