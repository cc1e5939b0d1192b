"""Crews that are started when first needed, and reused from case to case."""

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from .group import Target, WorkerGroup
from .janitor import REMOVE_FOLDER, janitor
from .process import Process

_TEARDOWN_SECONDS = 20.0


class Pool:
    def __init__(self, timeout: float, progress: Callable[[str], None]) -> None:
        self._timeout, self._progress = timeout, progress
        self._crews: dict[tuple[str, int, int], WorkerGroup] = {}
        self._cleanup = contextlib.ExitStack()

    @functools.cached_property
    def scratch(self) -> Path:
        path = Path(tempfile.mkdtemp(prefix="devperf-")).resolve()
        self._cleanup.enter_context(janitor(REMOVE_FOLDER, path))
        self._cleanup.callback(shutil.rmtree, path, ignore_errors=True)
        return path

    def crew(
        self, side: Target, slot: int, size: int = 1, started: Process | None = None
    ) -> WorkerGroup:
        """Crews in different slots are different processes. One that has died is replaced."""
        key = side.label, slot, size
        if not self.has(side, slot, size):
            self._progress(f"starting {size} ranks" if size > 1 else f"starting {side.label}")
            self._crews[key] = WorkerGroup(side, slot, size, self.scratch, self._timeout, started)
        return self._crews[key]

    def has(self, side: Target, slot: int, size: int) -> bool:
        crew = self._crews.get((side.label, slot, size))
        return bool(crew and crew.alive)

    def release(self, side: Target, slot: int, size: int) -> None:
        crew = self._crews.get((side.label, slot, size))
        self.dismiss(keep=lambda other: other is not crew)

    def dismiss(
        self, keep: Callable[[WorkerGroup], bool] = lambda crew: False, hurry: bool = False
    ) -> None:
        with contextlib.ExitStack() as stack:
            for key, crew in list(self._crews.items()):
                if not keep(crew):
                    stack.callback(self._crews.pop(key).close, 0 if hurry else _TEARDOWN_SECONDS)
                    if not hurry:
                        crew.ask_to_quit()

    def close(self) -> None:
        with self._cleanup:
            self.dismiss(hurry=True)
