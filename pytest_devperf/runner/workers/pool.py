"""Worker groups that are started when first needed, and reused from case to case."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

from ...signals import termination_as_interrupt
from .group import Recipe, WorkerGroup
from .janitor import scratch_folder


class Pool:
    """Owns every worker and their scratch folder, and leaves none behind when it is closed."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._groups: dict[tuple[str, int, int], WorkerGroup] = {}
        self._cleanup = contextlib.ExitStack()

    @functools.cached_property
    def scratch(self) -> Path:
        self._cleanup.enter_context(termination_as_interrupt())
        return self._cleanup.enter_context(scratch_folder())

    def group(self, recipe: Recipe, slot: int, size: int = 1) -> WorkerGroup:
        """Groups in different slots are different processes. One that has died is replaced."""
        key = recipe.label, slot, size
        if not self.has(recipe, slot, size):
            home = tempfile.mkdtemp(dir=self.scratch)
            self._groups[key] = WorkerGroup(recipe, slot, size, home, self._timeout)
        return self._groups[key]

    def has(self, recipe: Recipe, slot: int, size: int) -> bool:
        group = self._groups.get((recipe.label, slot, size))
        return bool(group and group.alive)

    def hand_fixtures_to(self, group: WorkerGroup | None) -> None:
        """Make it the only one of its side that holds fixtures. None stands for this process.

        Two processes that hold the same fixture can destroy what it has moved aside.
        """
        is_base = group.recipe.is_base if group else False
        for other in list(self._groups.values()):
            if other is not group and other.recipe.is_base == is_base:
                other.tear_down()
        if group:
            group.holds_fixtures = True

    def release(self, recipe: Recipe, slot: int, size: int) -> None:
        group = self._groups.get((recipe.label, slot, size))
        self.dismiss(keep=lambda other: other is not group)

    def release_slot(self, slot: int, size: int) -> None:
        self.dismiss(keep=lambda group: (group.slot, group.size) != (slot, size))

    def dismiss(self, keep: Callable[[WorkerGroup], bool] = lambda group: False) -> None:
        """End the groups, which must be between two tests."""
        for key, group in list(self._groups.items()):
            if not keep(group):
                group.quit()
                del self._groups[key]

    def interrupt(self) -> None:
        """End the groups, whatever they are doing."""
        with contextlib.ExitStack() as stack:
            for group in self._groups.values():
                stack.callback(group.close)

    def close(self) -> None:
        with self._cleanup:
            self.interrupt()
