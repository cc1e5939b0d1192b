"""Capturing an accelerator's work as a graph."""

import contextlib
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..compat.torch_internals import end_allocating_to_pool
from ..errors import CaseError, Unsupported, first_line

_failed: list[object] = []  # torch's allocators may still point at these


class Graphs:
    """Captures one device's graphs, which share a memory pool."""

    def __init__(self, module: Any, device: torch.device, name: str) -> None:
        kinds = (getattr(module, name, None) for name in ("CUDAGraph", "XPUGraph", "Graph"))
        kind = next(filter(None, kinds), None)
        if kind is None:
            raise Unsupported(f"graph=True needs a device that captures graphs, and {name} doesn't")
        self._module = module
        self._device = device
        self._kind = kind
        self.stream = module.Stream(device.index or 0)  # the default one can't be captured
        self._last: Any = None  # keeps the memory pool that the next graph shares
        self._alive: weakref.WeakSet[Any] = weakref.WeakSet()

    def captured(self, work: Callable[[], object]) -> Callable[[], object]:
        new_pool = getattr(self._module, "graph_pool_handle", lambda: None)
        graph = self._kind()
        pool = self._last.pool() if self._last else new_pool()
        self._alive.add(graph)
        try:
            self._capture(graph, pool, work)
        except RuntimeError as error:
            self._recover(graph, pool)
            raise CaseError(
                f"it can't be captured as a graph ({first_line(error.__context__ or error)}). A "
                "graph can't wait for the host or read a tensor's values; leave out graph=True"
            ) from None
        self._last = graph
        replay: Callable[[], object] = graph.replay
        return replay

    def release(self) -> None:
        """Destroy them all, also those that a traceback still holds."""
        for graph in self._alive:
            with contextlib.suppress(AttributeError, RuntimeError):  # its capture may have failed
                graph.reset()
        self._alive.clear()
        self._last = None

    def _capture(self, graph: Any, pool: Any, work: Callable[[], object]) -> None:
        with warnings.catch_warnings(), self._module.stream(self.stream):
            warnings.filterwarnings("ignore", "The CUDA Graph is empty|Synchronization debug mode")
            graph.capture_begin(pool=pool)
            try:
                with self._waits_refused():
                    work()
            finally:
                graph.capture_end()

    @contextlib.contextmanager
    def _waits_refused(self) -> Iterator[None]:
        """Make torch raise on a wait before the driver does, so the capture can end cleanly."""
        if not hasattr(self._module, "set_sync_debug_mode"):
            yield
            return
        before = self._module.get_sync_debug_mode()
        self._module.set_sync_debug_mode("error")
        try:
            yield
        finally:
            self._module.set_sync_debug_mode(before)

    def _recover(self, graph: Any, pool: Any) -> None:
        """Tell torch's allocator and random generator that a failed capture has ended."""
        _failed.append(graph)
        self._last = None
        with contextlib.suppress(AttributeError, RuntimeError):
            end_allocating_to_pool(self._device, pool)
        with contextlib.suppress(RuntimeError):
            self._capture(self._kind(), None, lambda: None)
