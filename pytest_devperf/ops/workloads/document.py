"""A value in a workload file that knows its place, so that an error can name it."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ...errors import InputError, blaming, unknown
from ...records.codec import lower_keys
from ...units import parse_dimension


@dataclass(frozen=True)
class Node:
    """A JSON value with its path in the file."""

    value: Any
    place: str = ""

    def error(self, message: object) -> InputError:
        return InputError(f"at {self.place}: {message}" if self.place else str(message))

    def blamed(self) -> contextlib.AbstractContextManager[None]:
        """Give this place to errors raised inside."""
        return blaming(f"at {self.place}" if self.place else "")

    def fields(self, known: Collection[str] | None = None) -> dict[str, "Node"]:
        """An object's values by lower-case key."""
        if not isinstance(self.value, dict):
            raise self.error(f"expected an object, got {self.value!r:.60}")
        with self.blamed():
            spellings = lower_keys({key: key for key in self.value})
        for name, key in spellings.items():
            if known is not None and name not in known:
                raise self.error(unknown("key", key, known))
        prefix = f"{self.place}." if self.place else ""
        return {name: Node(self.value[key], prefix + key) for name, key in spellings.items()}

    def items(self) -> list["Node"]:
        """A list's items. Anything else stands for a list of one."""
        if not isinstance(self.value, list):
            return [self]
        if not self.value:
            raise self.error("the list is empty; give at least one value")
        return [Node(item, f"{self.place}[{index}]") for index, item in enumerate(self.value)]

    def tuples(self, length: int) -> list[list["Node"]]:
        """A list of tuples. One bare tuple stands for a list of one."""
        nested = any(isinstance(item.value, list) for item in self.items())
        entries = self.items() if nested else [self]
        for entry in entries:
            if len(entry.items()) != length:
                raise entry.error(f"expected {length} values, got {entry.value!r:.60}")
        return [entry.items() for entry in entries]

    def size(self) -> int:
        with self.blamed():
            return parse_dimension(self.value)

    def sizes(self) -> list[int]:
        return [item.size() for item in self.items()]
