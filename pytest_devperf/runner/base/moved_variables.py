"""The environment for a process that runs in another tree than the user's."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ..workers.protocol import Side

# These decide which code is loaded, so they point at the base even where it lacks the folder.
_SEARCH_PATHS = "LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH", "PYTHONPATH"


def moved_variables(variables: Mapping[str, str], side: Side) -> dict[str, str]:
    """Those that name a place in the working tree, with the same place in the side's tree."""

    def moved(name: str, entry: str) -> str:
        place = Path(entry).resolve() if os.path.isabs(entry) else None  # noqa: PTH117
        if not place or place.is_relative_to(Path(sys.prefix).resolve()):
            return entry
        for top in side.other_trees:
            if place.is_relative_to(top):
                own = side.tree / place.relative_to(top)
                return str(own) if name in _SEARCH_PATHS or own.exists() else entry
        return entry

    changed = {}
    for name, value in variables.items():
        new = os.pathsep.join(moved(name, entry) for entry in value.split(os.pathsep))
        if new != value:
            changed[name] = new
    return changed
