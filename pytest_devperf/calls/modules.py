"""The names of the modules that a call has run."""

import collections
from collections.abc import Iterable

from torch.nn import Module


def paths_of(modules: Iterable[Module]) -> dict[int, str]:
    """By id. Of several outermost modules the largest has no name, and the others their class's."""
    paths: dict[int, str] = {}
    roots: collections.Counter[str] = collections.Counter()
    sizes = {id(module): (module, len(list(module.modules()))) for module in modules}
    for root, _ in sorted(sizes.values(), key=lambda each: -each[1]):
        if id(root) not in paths:
            kind = type(root).__name__
            roots[kind] += 1
            prefix = f"{kind}.{roots[kind] - 1}" if paths else ""
            for path, module in root.named_modules(prefix=prefix):
                parts = (part for part in path.split(".") if part != "_orig_mod")
                paths.setdefault(id(module), ".".join(parts).replace(" ", "_"))
    return paths
