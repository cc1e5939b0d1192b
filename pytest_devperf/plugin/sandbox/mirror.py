"""A throwaway copy of a tree, among folders that mirror those around it."""

import collections
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from ...runner.base.tree_copy import is_environment
from ...units import GIB, MIB

# These bound the time that copying takes. What lies beyond them is linked.
_LARGEST_FILE = 256 * MIB
_MOST_BYTES = GIB
_MOST_FILES = 20_000


class Mirror:
    """Each path has its place below one folder, so that relative paths lead to the same files.

    A link leads to the original, so `may_link` says that something else protects those.
    """

    def __init__(self, root: Path, may_link: bool) -> None:
        self.root = root
        self._may_link = may_link
        self._bytes = 0
        self._files = 0
        self._versions: dict[Path, tuple[int, int]] = {}

    def place_of(self, path: Path) -> Path:
        return self.root / path.relative_to(path.anchor)

    def original_of(self, place: Path) -> Path:
        return "/" / place.relative_to(self.root)

    def build(self, tree: Path, home: Path, start: Path, outputs: Collection[Path]) -> None:
        """New files can be made in the tree, at home, in `start`, and at the outputs' places.

        The home's hidden folders are left out, since libraries keep their caches in them.
        """
        wanted = (tree, home, start, *(output.parent for output in outputs))
        folders = {each for path in wanted for each in (path, *path.parents) if each.is_dir()}
        for folder in (home, *folders):
            self.place_of(folder).mkdir(parents=True, exist_ok=True)
        for output in set(outputs) - folders:
            if output.is_dir():
                shutil.copytree(output, self.place_of(output), dirs_exist_ok=True)
            elif output.is_file():
                shutil.copy2(output, self.place_of(output))
        self._copy(tree)
        for folder in folders:
            if self._may_link and not folder.is_relative_to(tree):
                self._link_entries(folder, with_hidden_folders=folder != home)
        self._versions = dict(self._files_below(self.root))

    def written(self) -> list[Path]:
        """The originals of the files that have been made or changed since."""
        now = self._files_below(self.root)
        changed = (place for place, version in now if self._versions.get(place) != version)
        return sorted(map(self.original_of, changed))

    def _copy(self, tree: Path) -> None:
        """Breadth first, so that a data set doesn't use up the room for the source."""
        pending = collections.deque([tree])
        while pending:
            folder = pending.popleft()
            place = self.place_of(folder)
            entries = _entries_of(folder)
            if not place.exists() and not self._has_room_for_files(len(entries)):
                place.symlink_to(folder)
                continue
            place.mkdir(exist_ok=True)
            self._files += len(entries)
            for entry in entries:
                if entry.is_symlink():
                    self._copy_link(entry, tree)
                elif not entry.is_dir():
                    self._copy_file(entry)
                elif entry.name == ".git" or is_environment(entry):
                    self._link(entry)
                elif entry.name != "__pycache__" and not entry.is_relative_to(self.root.parent):
                    pending.append(entry)

    def _has_room_for_files(self, count: int) -> bool:
        return not self._may_link or self._files + count <= _MOST_FILES

    def _has_room_for_bytes(self, size: int) -> bool:
        return not self._may_link or size <= min(_LARGEST_FILE, _MOST_BYTES - self._bytes)

    def _copy_file(self, file: Path) -> None:
        if self.place_of(file).exists():
            return
        size = file.stat().st_size
        if file.is_file() and os.access(file, os.R_OK) and self._has_room_for_bytes(size):
            self._bytes += size
            shutil.copy2(file, self.place_of(file))
        else:
            self._link(file)

    def _copy_link(self, link: Path, tree: Path) -> None:
        target = Path(os.path.realpath(link))
        if not os.path.lexists(self.place_of(link)):
            is_inside = target.is_relative_to(tree)
            self.place_of(link).symlink_to(self.place_of(target) if is_inside else target)

    def _link_entries(self, folder: Path, with_hidden_folders: bool) -> None:
        for entry in _entries_of(folder):
            if with_hidden_folders or not (entry.name.startswith(".") and os.path.isdir(entry)):  # noqa: PTH112
                self._link(entry)

    def _link(self, path: Path) -> None:
        if not os.path.lexists(self.place_of(path)):
            self.place_of(path).symlink_to(path)

    def _files_below(self, folder: Path) -> Iterator[tuple[Path, tuple[int, int]]]:
        for entry in _entries_of(folder):
            if entry.is_symlink():
                continue
            if entry.is_dir():
                yield from self._files_below(entry)
            else:
                status = entry.stat()
                yield entry, (status.st_mtime_ns, status.st_size)


def _entries_of(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:  # it belongs to another user
        return []
