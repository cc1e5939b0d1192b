"""A copy of the working tree, for a base that has the same code in another environment."""

import os
import shutil
from pathlib import Path

from ...errors import InputError
from ...units import MIB

_LARGEST_COPIED = 16 * MIB  # weights and data sets are linked, since fixtures only read them
_ENVIRONMENT_MARKS = "pyvenv.cfg", "conda-meta"


def copy_tree(source: Path, destination: Path) -> None:
    """The two sides' fixtures run at the same time, so they must not share the project's files."""

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if _is_left_out(Path(folder, name), destination)]

    try:
        shutil.copytree(source, destination, symlinks=True, ignore=left_out, copy_function=_copy)
    except OSError as error:
        raise InputError(f"{source} can't be copied for the base: {error}") from None


def _is_left_out(path: Path, destination: Path) -> bool:
    if path.name in (".git", "__pycache__") or destination.is_relative_to(path):
        return True
    return is_environment(path)


def is_environment(path: Path) -> bool:
    return any(os.path.lexists(path / mark) for mark in _ENVIRONMENT_MARKS)


def _copy(source: str, destination: str) -> None:
    file = Path(source)
    if file.is_file() and file.stat().st_size <= _LARGEST_COPIED:
        shutil.copy2(source, destination)
    else:
        Path(destination).symlink_to(file)
