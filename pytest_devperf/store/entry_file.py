"""A versioned file of keyed entries, laid out for git to merge."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..core.codec import decode, encode
from ..core.errors import InputError
from ..core.units import MIB
from ..files.reading import read_json
from ..files.versions import check_version
from ..files.writing import machine_lock, write_atomically

T = TypeVar("T")

MAX_FILE_BYTES = 512 * MIB


@dataclass(frozen=True)
class EntryFormat(Generic[T]):
    section: str  # the key under which the entries stand
    entry: type[T]
    version: int
    remedy: str  # for a damaged file

    def read(self, path: Path) -> dict[str, T]:
        """A file's entries. A file that doesn't exist has none."""
        if not path.exists():
            return {}
        try:
            document = read_json(path, MAX_FILE_BYTES)
        except InputError as error:
            raise InputError(f"{error}. {self.remedy}") from None
        check_version(path, document, self.version, self.remedy)
        try:
            entries = document.get(self.section)
            if not isinstance(entries, dict) or len(document) != 2:
                raise InputError(f"expected only 'schema_version' and the object {self.section!r}")
            # Each is dropped once it is decoded, which halves the memory for a large file.
            return {key: decode(self.entry, entries.pop(key), f"at {key!r}") for key in [*entries]}
        except InputError as error:
            raise InputError(f"{path}: {error}. {self.remedy}") from None

    def write(self, path: Path, entries: Mapping[str, T]) -> None:
        write_atomically(path, self._lines(entries))

    def change(self, path: Path, edit: Callable[[dict[str, T]], object]) -> dict[str, T]:
        """Edit the file as it is now, so that another process's update is kept."""
        with machine_lock(str(path.resolve())):
            before = self.read(path)
            entries = dict(before)
            edit(entries)
            if entries != before:
                self.write(path, entries)
            return entries

    def _lines(self, entries: Mapping[str, T]) -> Iterator[str]:
        # An entry's first and last lines never change, so edits to neighbours never touch.
        yield f'{{\n "schema_version": {self.version},\n "{self.section}": {{'
        for index, key in enumerate(sorted(entries)):
            values = encode(entries[key]).items()
            fields = [(name, value) for name, value in values if value is not None]
            body = ",\n".join(f"   {_json(name)}: {_json(value)}" for name, value in fields)
            yield f"{',' if index else ''}\n  {_json(key)}: {{\n{body}\n  }}"
        yield "\n }\n}\n"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
