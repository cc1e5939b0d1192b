"""Putting back the files that a script writes where it runs only in part."""

import contextlib
import functools
import gc
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch

_WRITING = os.O_WRONLY | os.O_RDWR
_journals: list["_Journal"] = []


class _Journal:
    """Keeps each file as it was before the script first touched it."""

    def __init__(self, backups: Path, folders: Sequence[Path]) -> None:
        self._backups = backups
        self._folders = folders
        self._before: dict[Path, Path | None] = {}  # None if there was no such file

    def note(self, name: Any) -> None:
        if not isinstance(name, str | bytes | os.PathLike):
            return  # a file that is open already
        path = Path(os.fsdecode(name)).resolve()
        if path in self._before or path.is_relative_to(self._backups):
            return
        if path.is_file():
            backup = self._backups / str(len(self._before))
            with contextlib.suppress(PermissionError):
                self._before[path] = Path(shutil.copy2(path, backup))
        elif path.is_dir():
            for child in path.iterdir():
                self.note(child)
        elif not path.exists() and any(map(path.is_relative_to, self._folders)):
            self._before[path] = None  # elsewhere, new files are those of compilers' caches

    def forget(self) -> None:
        self._before.clear()

    def undo(self) -> None:
        self._close_files()
        for path, backup in reversed(self._before.items()):
            with contextlib.suppress(OSError):
                if backup:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(backup, path)
                elif path.is_dir():
                    path.rmdir()
                else:
                    path.unlink()

    def _close_files(self) -> None:
        """What the script has left open would be written out later."""
        for file in gc.get_objects():
            if type(file) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
                    if Path(file.name).resolve() in self._before:
                        file.close()


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    for path in _changed_by(event, arguments) if _journals else ():
        _journals[-1].note(path)


def _changed_by(event: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    match event:
        case "open" if (arguments[2] or 0) & _WRITING:
            return arguments[:1]
        case "os.truncate" | "shutil.rmtree":
            return arguments[:1]
        case "os.mkdir" if not Path(os.fsdecode(arguments[0])).exists():
            return arguments[:1]
        case "os.remove" if arguments[1] == -1:  # with a folder's descriptor, it is `rmtree`'s
            return arguments[:1]
        case "os.rename":
            return arguments[:2]
    return ()


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)  # it can't be removed


@contextlib.contextmanager
def writes_undone(item: pytest.Item) -> Iterator[Callable[[], None]]:
    """On exit, the files that were changed inside are as before, and new ones near the script gone.

    Calling what it yields keeps them instead.
    """
    folders = item.config.rootpath, Path.cwd(), item.path.parent
    _listen()
    original_save = torch.save
    with tempfile.TemporaryDirectory(prefix="devperf-") as backups:
        journal = _Journal(Path(backups).resolve(), [folder.resolve() for folder in folders])

        def save(obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
            journal.note(f)  # it opens its file in native code
            original_save(obj, f, *args, **kwargs)

        _journals.append(journal)
        try:
            with mock.patch.object(torch, "save", save):
                yield journal.forget
        finally:
            _journals.pop()
            journal.undo()
