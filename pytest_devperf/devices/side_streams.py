"""Finding the streams that timed work uses, so that they run between the timer's two events."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch

from .streams import StreamPool


class SideStreams:
    """Watches each way to enter a stream that can be wrapped."""

    def __init__(self, module: Any, index: int, pool: StreamPool) -> None:
        self._module = module
        self._index = index
        self._pool = pool
        # A plain `torch.Stream` is a native type, whose `with` can't be wrapped.
        self.expected: Sequence[Any] = ()

    @contextlib.contextmanager
    def joined(self, start: Any, end: Any, record_start: Callable[[], object]) -> Iterator[None]:
        """Each stream waits for `start`, and on exit `end` is recorded behind them all."""
        module = self._module
        if not hasattr(module, "set_stream"):
            record_start()
            self._pool._fork()
            yield
            self._pool._join()
            end.record()
            return
        streams = [module.current_stream(self._index)]

        def enter(stream: Any) -> None:
            if stream is None:
                return
            stream = self._of_the_module(stream)
            if stream not in streams:
                stream.wait_event(start)
                streams.append(stream)

        entries = (module, "set_stream"), (torch.accelerator, "set_stream")
        with contextlib.ExitStack() as stack:
            for owner, name in (*entries, (module.Stream, "__enter__")):
                stack.enter_context(_preceded(owner, name, enter))
            record_start()
            for stream in self.expected:
                enter(stream)
            yield
            for stream in streams[1:]:
                streams[0].wait_stream(stream)
            end.record()  # before the wrappers come off, which must not be timed
        self._pool._raise_pending()

    def _of_the_module(self, stream: Any) -> Any:
        """A plain `torch.Stream` can't wait for the events of `torch.cuda`."""
        if type(stream) is not torch.Stream:
            return stream
        names = "stream_id", "device_index", "device_type"
        return self._module.Stream(**{name: getattr(stream, name) for name in names})


def _preceded(owner: Any, name: str, first: Callable[[Any], None]) -> AbstractContextManager[Any]:
    """Have `first` see the stream before the function of this name does, if there is one."""
    original = getattr(owner, name, None)
    if not original:
        return contextlib.nullcontext()

    def watched(stream: Any) -> Any:
        first(stream)
        return original(stream)

    return mock.patch.object(owner, name, watched)
