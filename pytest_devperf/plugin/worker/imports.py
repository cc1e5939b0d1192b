"""Making the base side import the base's code, and proving that it did."""

import importlib.metadata
import json
import os
import site
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from urllib.parse import urlparse
from urllib.request import url2pathname

_OWN_PACKAGE = __name__.partition(".")[0]
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


def preload(*names: str) -> bool:
    """Import these before the base is known. False if that may have run a project's own code."""
    before = set(sys.modules)
    for name in names:
        importlib.import_module(name)
    files = (_file_of(module) for name, module in list(sys.modules.items()) if name not in before)
    library = os.path.dirname(os.__file__)  # noqa: PTH120
    paths = filter(Path.is_absolute, map(Path, files))
    return all(p.is_relative_to(library) or _PACKAGE_FOLDERS.intersection(p.parts) for p in paths)


class Redirection:
    """A finder that sends every import from the head's tree to the same place in the base's.

    Rewriting `sys.path` isn't enough: an editable install may bring a finder of its own.
    """

    def __init__(self, head: Path, base: Path, own_environment: bool) -> None:
        self._head, self._base = head, base
        # An environment, or the checkout itself, may lie inside the working tree.
        places = [sys.prefix, sys.base_prefix, site.getusersitepackages(), *site.getsitepackages()]
        roots = [Path(place).resolve() for place in places]
        self._foreign = [base, *(root for root in roots if not head.is_relative_to(root))]
        self._copies = set() if own_environment else set(_installed_from(head))
        self._checked: set[str] = set()

    def install(self) -> None:
        sys.path[:] = [self.moved(entry) for entry in sys.path]
        if inherited := os.environ.get("PYTHONPATH"):
            os.environ["PYTHONPATH"] = os.pathsep.join(map(self.moved, inherited.split(os.pathsep)))
        sys.meta_path.insert(0, self)

    def moved(self, path: str) -> str:
        if not self._in_head(path):
            return path
        return str(self._base / Path(path).resolve().relative_to(self._head))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or name.partition(".")[0] == _OWN_PACKAGE:
            return spec
        if not (spec.has_location and spec.origin):  # a namespace package, or built in
            locations = spec.submodule_search_locations
            if locations and any(map(self._in_head, locations)):
                spec.submodule_search_locations = [self.moved(place) for place in locations]
            return spec
        if not self._in_head(spec.origin):
            return spec
        place = Path(self.moved(spec.origin))
        folder = place.parent.parent if place.name.startswith("__init__.") else place.parent
        if moved := PathFinder.find_spec(name, [str(folder)]):
            return moved
        compiled = spec.origin.endswith(tuple(EXTENSION_SUFFIXES))
        hint = "; build it there with --devperf-against-build" if compiled else ""
        raise ModuleNotFoundError(f"the base has no module {name!r}{hint}", name=name)

    def violation(self) -> str:
        """What shows that this process runs the head's code, if anything does."""
        for name, file in self._new_files():
            if self._in_head(file):
                return (
                    f"it loaded {name} from {file}, which is the head's. Load it by a path "
                    "relative to the file that needs it, so that each side finds its own"
                )
            if os.path.realpath(file) in self._copies:
                return (
                    f"it loaded {name} from {file}, an installed copy of the head. Install the "
                    "project with `pip install -e`, so that each side can have its own"
                )
        return ""

    def _new_files(self) -> Iterator[tuple[str, str]]:
        for name, module in list(sys.modules.items()):
            if name not in self._checked and name.partition(".")[0] != _OWN_PACKAGE:
                if file := _file_of(module):
                    yield name, file
                self._checked.add(name)
        if torch := sys.modules.get("torch"):
            yield from (("a library", file) for file in torch.ops.loaded_libraries)

    def _in_head(self, path: str) -> bool:
        if not os.path.isabs(path):  # noqa: PTH117 - this runs for every import
            return False
        place = Path(path).resolve()
        installed = _PACKAGE_FOLDERS & (set(place.parts) - set(self._head.parts))
        foreign = installed or any(map(place.is_relative_to, self._foreign))
        return place.is_relative_to(self._head) and not foreign


def _file_of(module: object) -> str:
    file = getattr(module, "__dict__", {}).get("__file__")  # getattr would load a lazy module
    return file if isinstance(file, str) else ""


def _installed_from(tree: Path) -> Iterator[str]:
    """The files that `pip install .` copied out of a tree."""
    for distribution in importlib.metadata.distributions():
        source = json.loads(distribution.read_text("direct_url.json") or "{}")
        url = urlparse(source.get("url", ""))
        editable = source.get("dir_info", {}).get("editable")
        if url.scheme != "file" or editable:
            continue
        origin = Path(url2pathname(url.path)).resolve()
        built_here = "dir_info" in source or origin.parent.name == "dist"
        if built_here and origin.is_relative_to(tree):
            yield from (os.path.realpath(str(file.locate())) for file in distribution.files or ())
