"""A versioned file of keyed entries, laid out for git to merge."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from ...errors import InputError, blaming, unknown
from ...gc_pause import gc_paused
from ...units import MIB
from ..codec import decode, encode, lower_keys
from .reading import check_version, read_json
from .writing import discard_drafts, machine_lock, write_atomically

T = TypeVar("T")

MAX_FILE_BYTES = 512 * MIB
_DETAILS = "details"
_SUMMARY = "summary"

_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


@dataclass(frozen=True)
class LoadedEntries(Generic[T]):
    """A file's entries, with a digest that tells whether it still holds them."""

    digest: bytes | None
    entries: Mapping[str, T]


@dataclass(frozen=True)
class EntryFormat(Generic[T]):
    """Reads and writes one kind of file: baselines, or a tuning table."""

    section: str  # the file's key for the entries
    entry: type[T]
    version: int
    remedy: str  # for a damaged file
    key_of: Callable[[str, T], str]  # an entry's key in our spelling, from the one in the file
    migrate: Callable[[Any], Any] | None = None  # brings a stored entry up to date
    readable: tuple[str, ...] = ()  # if any fields are named, the rest go under `details`
    summary: Callable[[T], str] | None = None  # a line for people, which is never read back

    def read(self, path: Path) -> dict[str, T]:
        """A file's entries. A file that doesn't exist has none."""
        if not path.exists():
            return {}
        with gc_paused():  # or it would walk the growing document again and again
            with blaming("", self.remedy):
                document = read_json(path, MAX_FILE_BYTES)
            check_version(path, document, self.version, self.remedy)
            with blaming(path, self.remedy):
                return self._entries(lower_keys(document))

    def snapshot(self, path: Path, earlier: LoadedEntries[T] | None = None) -> LoadedEntries[T]:
        digest = _digest(path)  # taken first, so that a write meanwhile causes another read later
        if earlier and digest and earlier.digest == digest:
            return earlier
        return LoadedEntries(digest, self.read(path))

    def write(self, path: Path, entries: Mapping[str, T]) -> None:
        write_atomically(path, self._lines(entries))

    def change(
        self,
        path: Path,
        edit: Callable[[dict[str, T]], object],
        earlier: LoadedEntries[T] | None = None,
    ) -> dict[str, T]:
        """Edit the file as it is now, so that another process's update is kept."""
        with machine_lock(str(path.resolve())):
            discard_drafts(path)
            before = self.snapshot(path, earlier).entries
            entries = dict(before)
            edit(entries)
            if entries != before:
                self.write(path, entries)
            return entries

    def tidy(self, path: Path) -> None:
        """Remove what a killed update has left beside the file."""
        with machine_lock(str(path.resolve())):
            discard_drafts(path)

    def _entries(self, document: dict[str, Any]) -> dict[str, T]:
        known = {"schema_version", self.section}
        if self.readable:
            known.add(_DETAILS)
        extra = document.keys() - known
        if extra:
            raise unknown("key", min(extra), known)
        stored = document.get(self.section)
        if not isinstance(stored, dict):
            raise InputError(f"expected an object under {self.section!r}")
        details = document.get(_DETAILS, {})
        if not isinstance(details, dict):
            raise InputError(f"expected an object under {_DETAILS!r}")
        details = {name.lower(): own for name, own in details.items()} | details
        entries: dict[str, T] = {}
        for key in list(stored):
            # Each is dropped once it is decoded, which halves the memory for a large file.
            fields = stored.pop(key)
            if self.readable:
                rest = details.pop(key, None) or details.get(key.lower())
                fields = _joined(key, fields, rest, self.readable)
            if self.migrate:
                with blaming(f"at {key!r}"):
                    fields = self.migrate(fields)
            entry = decode(self.entry, fields, f"at {key!r}")
            if entries.setdefault(self.key_of(key, entry), entry) is not entry:
                raise InputError(f"at {key!r}: it repeats another entry's case; keep one")
        return entries

    def _lines(self, entries: Mapping[str, T]) -> Iterator[str]:
        yield f'{{\n "schema_version": {self.version},'
        yield from _section(self.section, entries, self._shown)
        if self.readable:
            yield ","
            yield from _section(_DETAILS, entries, self._details)
        yield "\n}\n"

    def _shown(self, entry: T) -> str:
        fields = _present(entry)
        if self.readable:
            fields = {name: value for name, value in fields.items() if name in self.readable}
        if self.summary:
            fields = {_SUMMARY: self.summary(entry), **fields}
        return ",\n   ".join(f'"{name}": {_json(value)}' for name, value in fields.items())

    def _details(self, entry: T) -> str:
        fields = {name: v for name, v in _present(entry).items() if name not in self.readable}
        return _json(fields)[1:-1]


def _section(name: str, entries: Mapping[str, T], body: Callable[[T], str]) -> Iterator[str]:
    # An entry's first and last lines never change, so edits to neighbours never touch.
    yield f'\n "{name}": {{'
    for index, key in enumerate(sorted(entries)):
        yield f"{',' if index else ''}\n  {_json(key)}: {{\n   {body(entries[key])}\n  }}"
    yield "\n }"


def _present(entry: object) -> dict[str, Any]:
    return {name: value for name, value in encode(entry).items() if value is not None}


def _joined(key: str, shown: Any, details: Any, readable: tuple[str, ...]) -> Any:
    """An entry may also be whole in one place, as in an older file."""
    if not isinstance(shown, dict):
        return shown  # for the decoder to report
    own = {name: value for name, value in lower_keys(shown).items() if name != _SUMMARY}
    if isinstance(details, dict):
        return lower_keys(details) | own
    if own.keys() <= set(readable):
        raise InputError(f"at {key!r}: it has no entry of the same name under {_DETAILS!r}")
    return own


def _digest(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):  # reading the entries will report it
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            return hashlib.sha256(path.read_bytes()).digest()
    return None


def next_revision(previous: int | None, recorded: float) -> int:
    """The time of recording in seconds, which still grows if this machine's clock is behind."""
    return max(int(recorded), (previous or 0) + 1)
