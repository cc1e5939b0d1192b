"""Worker groups that are started when first needed, and reused from case to case."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

from .group import Target, WorkerGroup
from .janitor import scratch_folder

_TEARDOWN_SECONDS = 20.0


class Pool:
    """Owns every worker and their scratch folder, and leaves none behind when it is closed."""

    def __init__(self, timeout: float, progress: Callable[[str], None]) -> None:
        self._timeout, self._progress = timeout, progress
        self._groups: dict[tuple[str, int, int], WorkerGroup] = {}
        self._cleanup = contextlib.ExitStack()

    @functools.cached_property
    def scratch(self) -> Path:
        return self._cleanup.enter_context(scratch_folder())

    def group(self, target: Target, slot: int, size: int = 1) -> WorkerGroup:
        """Groups in different slots are different processes. One that has died is replaced."""
        key = target.label, slot, size
        if not self.has(target, slot, size):
            self._progress(f"starting {size} ranks" if size > 1 else f"starting {target.label}")
            home = tempfile.mkdtemp(dir=self.scratch)
            self._groups[key] = WorkerGroup(target, slot, size, home, self._timeout)
        return self._groups[key]

    def has(self, target: Target, slot: int, size: int) -> bool:
        group = self._groups.get((target.label, slot, size))
        return bool(group and group.alive)

    def release(self, target: Target, slot: int, size: int) -> None:
        group = self._groups.get((target.label, slot, size))
        self.dismiss(keep=lambda other: other is not group)

    def dismiss(
        self, keep: Callable[[WorkerGroup], bool] = lambda group: False, hurry: bool = False
    ) -> None:
        with contextlib.ExitStack() as stack:
            for key, group in list(self._groups.items()):
                if not keep(group):
                    stack.callback(self._groups.pop(key).close, 0 if hurry else _TEARDOWN_SECONDS)
                    if not hurry:
                        group.ask_to_quit()

    def close(self) -> None:
        with self._cleanup:
            self.dismiss(hurry=True)
