"""A line of source code."""

import linecache
import os
import zlib
from pathlib import Path
from typing import NamedTuple


class Line(NamedTuple):
    file: str
    number: int
    within: "Line | None" = None  # the library's line that it has led to

    @property
    def text(self) -> str:
        """It names the line in a baseline, since the number changes with each edit above it."""
        return " ".join(linecache.getline(self.file, self.number).split())[:100]

    @property
    def id(self) -> str:
        """A short digest of its text."""
        return f"{zlib.crc32(self.text.encode()) >> 16:04x}"

    def __str__(self) -> str:
        """Without the folder that packages are installed in, which differs by machine."""
        if not self.file:
            return str(self.within or "")
        path = Path(self.file)
        here = Path.cwd()
        name = str(path.relative_to(here) if path.is_relative_to(here) else path)
        place = f"{name.rpartition(f'-packages{os.sep}')[2]}:{self.number}"
        return f"{place} (in {self.within})" if self.within else place
