"""Atomic writes: afterwards the old file or the new one is there, whole."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path

from filelock import BaseFileLock, FileLock

from ...errors import InputError

_MAX_NAME = 120  # leaves room for a suffix in the 255 bytes that file systems allow


def write_atomically(path: Path, chunks: Iterable[str]) -> None:
    target = path.resolve()  # write through a symbolic link, not over it
    draft = target.with_name(f".{_digest(target.name)}-{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            # A lone surrogate can't be encoded; its backslash form is also its JSON escape.
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}. It is unchanged") from None


def discard_drafts(path: Path) -> None:
    """Remove the drafts that killed processes left. The caller must hold the lock."""
    target = path.resolve()
    with contextlib.suppress(OSError):
        for draft in target.parent.glob(f".{_digest(target.name)}-*.tmp"):
            draft.unlink()


def check_writable(path: Path, *, folder: bool) -> None:
    """Refuse an output path now, rather than after the measuring. Creates nothing that lasts."""
    try:
        if path.exists() and not (path.is_dir() if folder else path.is_file()):
            raise InputError(f"{path} is not a {'folder' if folder else 'file'}; name another")
        start = path if folder else path.parent
        existing = next(parent for parent in (start, *start.parents) if parent.exists())
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}; name another place") from None


def machine_lock(name: str) -> BaseFileLock:
    """A lock between this user's processes, kept out of the user's folders."""
    owner = os.path.expanduser("~")  # noqa: PTH111 - Path.home() raises where there is no home
    return FileLock(Path(tempfile.gettempdir(), f"devperf-{_digest(owner + name)}.lock"))


def safe_name(text: str) -> str:
    """A file name that stays inside its folder. Different texts get different names."""
    name = re.sub(r"[^\w.-]+", "_", text).strip("._")
    name = name.encode()[:_MAX_NAME].decode(errors="ignore")
    return name if name == text and name else f"{name}-{_digest(text)}".lstrip("-")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
