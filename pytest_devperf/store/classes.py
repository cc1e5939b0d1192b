"""Finding a device's class among those that have files."""

import re
from pathlib import Path

_MEMORY = re.compile(r"-(\d+)gib(?=-|$)")
_SAME_MEMORY = 1.125  # a driver's share and ECC take up to an eighth; another size has a third more


def stored_class(folder: Path, name: str) -> str:
    """One model reports 39 or 40 GiB, by its driver, so it gets the nearest size's files."""
    own = _MEMORY.search(name)
    if not own:
        return name
    size = int(own[1])
    alike = {}
    for path in sorted([*folder.glob("*.json"), *folder.glob("tuning/*.json")]):
        other = _MEMORY.search(path.stem)
        if other and _MEMORY.sub("", path.stem) == _MEMORY.sub("", name):
            sizes = size, int(other[1])
            alike[path.stem] = max(sizes) / max(min(sizes), 1)
    nearest = min(alike, key=alike.__getitem__, default=None)
    return nearest if nearest and alike[nearest] <= _SAME_MEMORY else name
