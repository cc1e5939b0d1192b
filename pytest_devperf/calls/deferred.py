"""Finishing the work that a call only starts or promises."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import itertools
import types
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch import Tensor

from .. import clock
from ..compat.torch_internals import TORCH_FUTURE, tree_leaves, wait_for_collectives
from ..devices.streams import StreamFuture
from ..errors import CaseError

_WRAPPERS = map, filter, zip, enumerate, itertools.chain, itertools.starmap, itertools.islice
_GENERATORS = types.GeneratorType, *_WRAPPERS
_HANDLES: tuple[type[Any], ...] = TORCH_FUTURE, *([dist.Work] if dist.is_available() else [])


def is_lazy(value: Any) -> bool:
    """Whether none of its work is done until someone asks for it."""
    unstarted = inspect.isawaitable(value) and not asyncio.isfuture(value)
    return isinstance(value, (*_GENERATORS, types.AsyncGeneratorType)) or unstarted


def is_handle(value: Any) -> bool:
    """Whether it stands for work that runs elsewhere. The timer waits for our streams anyway."""
    future = isinstance(value, concurrent.futures.Future) and not isinstance(value, StreamFuture)
    return future or isinstance(value, _HANDLES) or asyncio.isfuture(value)


class Finisher:
    """Runs or waits for whatever is deferred in a call's result, and returns what came of it."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._loop: asyncio.AbstractEventLoop | None = None
        self.waits_for_tensors = False  # functional collectives return tensors that aren't ready
        self.kinds: set[str] = set()  # of all that it has finished

    def __call__(self, value: Any) -> Any:
        leaves = tree_leaves(value)
        outcomes = list(map(self._finished, leaves))
        return value if all(a is b for a, b in zip(leaves, outcomes, strict=True)) else outcomes

    def _finished(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if self.waits_for_tensors:
                self.kinds.add("functional collective")
                wait_for_collectives(value)
            return value
        if not (is_lazy(value) or is_handle(value)):
            return value
        self.kinds.add(type(value).__name__)
        if isinstance(value, _GENERATORS):
            return self._drained(value)
        if isinstance(value, concurrent.futures.Future):
            if not concurrent.futures.wait([value], self._timeout).done:
                raise self._endless(value)
            return self(value.result())
        if isinstance(value, _HANDLES):
            outcome = value.wait()
            return self(outcome) if isinstance(value, TORCH_FUTURE) else None
        return self(self._awaited(value))

    def _drained(self, items: Iterator[Any]) -> tuple[int, Any]:
        """How many items there were, and the last."""
        count = 0
        last = None
        deadline = clock.now() + self._timeout
        for count, last in enumerate(items, 1):  # noqa: B007
            if not count % 16 and clock.now() > deadline:
                raise self._endless(items)
        return count, last

    def _awaited(self, value: Any) -> Any:
        if asyncio.isfuture(value) and value.get_loop().is_running():
            raise CaseError(
                "it returns a task of the test's own event loop, which can't run while the case is "
                "measured. Measure the coroutine function that the task runs"
            )
        own = value.get_loop() if asyncio.isfuture(value) else self._loop
        self._loop = self._loop if own else asyncio.new_event_loop()
        loop = own or self._loop
        assert loop
        task = asyncio.ensure_future(_to_its_end(value), loop=loop)
        alarm = loop.call_later(self._timeout, task.cancel)
        try:
            with _outside_event_loop():
                return loop.run_until_complete(task)
        except asyncio.CancelledError:
            raise self._endless(value) from None
        finally:
            alarm.cancel()

    def _endless(self, value: Any) -> CaseError:
        return CaseError(
            f"it returns a {type(value).__name__} that didn't end within {self._timeout:g} s "
            "(--devperf-timeout). Measure a function that takes as much of it as you mean to time"
        )

    def close(self) -> None:
        if self._loop:
            self._loop.close()
            self._loop = None


@contextlib.contextmanager
def _outside_event_loop() -> Iterator[None]:
    """Python runs no loop inside another, so that of an async test is hidden meanwhile."""
    running = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(running)


async def _to_its_end(value: Any) -> Any:
    if not inspect.isasyncgen(value):
        return await value
    count = 0
    last = None
    async for last in value:  # noqa: B007
        count = count + 1
        if not count % 4096:
            await asyncio.sleep(0)  # lets the time-out interrupt an endless one
    return count, last
