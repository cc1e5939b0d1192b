"""Collecting a file's changes."""

from collections.abc import Callable
from typing import NamedTuple


class Change(NamedTuple):
    check: str | None
    build: Callable  # takes whether the change is applied


class Changes(dict):
    def harmful(self, check):
        return lambda build: self.setdefault(build.__name__, Change(check, build))

    def harmless(self, build):
        return self.harmful(None)(build)
