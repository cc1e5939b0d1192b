"""Making one side of a paired run import its own code, and proving that it did."""

import os
import site
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType

from ...names import PACKAGE_FOLDERS, file_of
from ...timing.fingerprint.libraries import loaded_libraries
from ..workers.protocol import Side

_OWN_PACKAGE = __name__.partition(".")[0]
_BUILD_IT = "Make it in the base's checkout too, with --devperf-against-build=COMMAND"


class Redirection:
    """A finder that sends every import from another tree to the same place in this side's.

    Rewriting `sys.path` isn't enough: an editable install may bring a finder of its own.
    """

    def __init__(self, side: Side) -> None:
        self._side = side
        self._tree = Path(side.tree)
        self._others = list(map(Path, side.other_trees))
        # An environment, or this side's own tree, may lie inside another tree.
        places = [sys.prefix, sys.base_prefix, site.getusersitepackages(), *site.getsitepackages()]
        roots = [Path(place).resolve() for place in (*places, side.tree, *side.own_folders)]
        self._exempt = [r for r in roots if not any(t.is_relative_to(r) for t in self._others)]
        self._copies = set(side.copies)
        self._checked = set[str]()
        self._unbuilt = ""

    def install(self) -> None:
        sys.path[:] = [*filter(None, [self._side.site]), *map(self.moved, sys.path)]
        sys.meta_path.insert(0, self)

    def uninstall(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def moved(self, path: str) -> str:
        other = self._other_tree_of(path)
        if other is None:
            return path
        return str(self._tree / Path(path).resolve().relative_to(other))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top in self._side.installed:
            spec = PathFinder.find_spec(name, path or [self._side.site])
            if spec is None:
                raise ModuleNotFoundError(f"the base has no module {name!r}", name=name)
            return spec
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if top == _OWN_PACKAGE:
            return spec
        if spec is None:
            self._note_if_unbuilt(
                name, PathFinder.find_spec(name, self._elsewhere(path or sys.path))
            )
            return None
        if not (spec.has_location and spec.origin):  # a namespace package, or built in
            locations = spec.submodule_search_locations
            if locations and any(map(self._other_tree_of, locations)):
                spec.submodule_search_locations = [self.moved(place) for place in locations]
            return spec
        if not self._other_tree_of(spec.origin):
            return spec
        place = Path(self.moved(spec.origin))
        folder = place.parent.parent if place.name.startswith("__init__.") else place.parent
        moved = PathFinder.find_spec(name, [str(folder)])
        if moved:
            return moved
        self._note_if_unbuilt(name, spec)
        raise ModuleNotFoundError(f"{self._tree} has no module {name!r}", name=name)

    def _elsewhere(self, folders: Sequence[str]) -> list[str]:
        """The same folders in the other trees."""
        own = [
            p.relative_to(self._tree) for p in map(Path, folders) if p.is_relative_to(self._tree)
        ]
        return [str(other / folder) for other in self._others for folder in own]

    def _note_if_unbuilt(self, name: str, theirs: ModuleSpec | None) -> None:
        """A module that this side's code wants, and only the other has, is one that gets built.

        The import may be an optional one, with a slow fall-back that would flatter the head.
        """
        if theirs and theirs.has_location and _importer() not in self._side.borrowed:
            self._unbuilt = self._unbuilt or (
                f"its code imports {name}, which it lacks and {theirs.origin} provides. That file "
                f"is generated or compiled. {_BUILD_IT}"
            )

    def violation(self) -> str:
        """What shows that this process doesn't run its own side's code, if anything does."""
        if self._side.is_copy:
            return ""
        for name, file in self._new_files():
            if self._other_tree_of(file):
                return (
                    f"it loaded {name} from {file}, which is the head's. Load it by a path "
                    "relative to the file that needs it, so that each side finds its own"
                )
            if os.path.realpath(file) in self._copies:
                return (
                    f"it loaded {name} from {file}, which was installed from the head. Load it "
                    "through its package, so that each side finds its own"
                )
        return self._unbuilt

    def _new_files(self) -> Iterator[tuple[str, str]]:
        for name, module in list(sys.modules.items()):
            if name not in self._checked and name.partition(".")[0] != _OWN_PACKAGE:
                file = file_of(module)
                if file:
                    yield name, file
                self._checked.add(name)
        for file in set(loaded_libraries()) - self._checked:
            yield "a library", file
            self._checked.add(file)

    def _other_tree_of(self, path: str) -> Path | None:
        if not os.path.isabs(path):  # noqa: PTH117 - this runs for every import
            return None
        place = Path(path).resolve()
        for other in self._others:
            installed = PACKAGE_FOLDERS & (set(place.parts) - set(other.parts))
            if place.is_relative_to(other) and not installed:
                return None if any(map(place.is_relative_to, self._exempt)) else other
        return None


def _importer() -> str:
    """The file whose import statement is being run."""
    frame: FrameType | None = sys._getframe()
    while frame and (
        frame.f_code.co_filename == __file__ or "importlib" in frame.f_code.co_filename
    ):
        frame = frame.f_back
    return frame.f_code.co_filename if frame else ""
