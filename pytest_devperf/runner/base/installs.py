"""How the project is installed in this environment, and which packages differ in another."""

import contextlib
import importlib.metadata
import importlib.util
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from ...errors import InputError
from ...names import PACKAGE_FOLDERS, package_name
from ...records.baseline import software_difference
from ...records.files.folders import throwaway
from . import checkout

_PROJECT_FILES = "pyproject.toml", "setup.cfg", "setup.py"
_DECLARED_NAME = re.compile(
    r"""(?:^\[(?:project|tool\.poetry|metadata)\]|\bsetup\().*?\bname\s*=\s*["']?([\w.-]+)""",
    re.DOTALL | re.MULTILINE,
)
_SOURCE_FOLDERS = "", "src", "python", "lib"
_NOT_SHIPPED = re.compile(r"test|conftest|bench|setup$|noxfile$|docs?$|examples?$|__")
_EDITABLE = re.compile(r"[^/]*editable")
_NATIVE = re.compile(r"\.(so|pyd|dylib|dll)(\.|$)")


@dataclass(frozen=True)
class Installation:
    """A distribution in this environment that was made from one of the repository's projects."""

    distribution: importlib.metadata.Distribution
    folder: Path  # the project's, in the working tree
    source: Path | None  # where it points, if it is editable

    @property
    def files(self) -> dict[str, str]:
        """Its code in site-packages: the real paths, by their names there."""
        files = self.distribution.files or ()
        own = (file for file in files if file.suffix == ".py" or _NATIVE.search(file.name))
        return {file.as_posix(): os.path.realpath(str(file.locate())) for file in own}

    @property
    def code_files(self) -> list[str]:
        """Without the finders that an editable install loads when Python starts."""
        return [file for name, file in self.files.items() if not _EDITABLE.match(name)]

    @property
    def modules(self) -> set[str]:
        """The names at the top of its packages."""
        tops = {name.partition("/")[0].partition(".")[0] for name in self.files}
        tops = {top for top in tops if not _EDITABLE.match(top)}
        tops |= _modules_in(self.folder, packages_only=True).keys() if self.source else set()
        return {top for top in tops if top.isidentifier() and not _NOT_SHIPPED.match(top)}

    @property
    def is_copy(self) -> bool:
        """Whether tests import code of it from outside the tree, so the base needs its own."""
        if self.source is None:
            return not set(self.files.values()).isdisjoint(map(_origin, self.modules))
        files = (_origin(name, resolved=False) for name in self.modules)
        origins = [Path(file) for file in files if file]
        is_linked = any("__editable__." in str(path) for path in origins)  # setuptools' strict mode
        outside = (path for path in origins if not path.resolve().is_relative_to(self.folder))
        is_elsewhere = any(path.resolve().is_relative_to(self.source) for path in outside)
        return is_linked or is_elsewhere or any(map(_NATIVE.search, self.files))

    def outdated_file(self) -> Path | None:
        """A file of the working tree that the installed copy has in another version."""
        for name, installed in self.files.items() if self.source is None else ():
            sources = (self.folder / folder / name for folder in _SOURCE_FOLDERS)
            source = next(filter(Path.is_file, sources), None) if name.endswith(".py") else None
            if source and source.name != "_version.py" and not _same_text(source, Path(installed)):
                return source
        return None


class TreeProjects:
    """The projects of a working tree, and what this environment has of them."""

    def __init__(self, top: Path, rootdir: Path) -> None:
        self._top = top
        self._rootdir = rootdir.resolve()
        files = checkout.tracked_files(top, *(f"*{name}" for name in _PROJECT_FILES))
        self._projects = {top: "", self._rootdir: ""}  # the name that each folder declares
        for path in filter(Path.is_file, (top / file for file in files)):
            found = _DECLARED_NAME.search(path.read_text(encoding="utf-8", errors="replace"))
            name = package_name(found[1] if found else None)
            self._projects[path.parent] = self._projects.get(path.parent) or name

    def installations(self) -> list[Installation]:
        found: dict[str, Installation] = {}
        for distribution in importlib.metadata.distributions():
            name = package_name(distribution.metadata["Name"])
            if name == "pytest-devperf":
                continue
            own = self._installation(distribution, name)
            if own:
                found.setdefault(name, own)
        return [*found.values()] or list(self._found_by_module())

    def _installation(
        self, each: importlib.metadata.Distribution, name: str
    ) -> Installation | None:
        direct = json.loads(each.read_text("direct_url.json") or "{}")
        origin = Path(url2pathname(urlparse(direct.get("url", "")).path)).resolve()
        source = origin if direct.get("dir_info", {}).get("editable") else None
        if "dir_info" in direct and origin in self._projects:
            return Installation(each, origin, source)
        if each.read_text("RECORD") is None:  # what a build left in the tree, or a legacy link
            return None
        for folder in (folder for folder, declared in self._projects.items() if declared == name):
            # A vendored project may be installed from elsewhere, in another version.
            own = Installation(each, folder, source)
            if self._rootdir.is_relative_to(folder) or not own.outdated_file():
                return own
        return None

    def _found_by_module(self) -> Iterator[Installation]:
        """For a project whose name is computed when it is built."""
        for folder in dict.fromkeys([self._rootdir, self._top]):
            is_project = any((folder / name).exists() for name in _PROJECT_FILES)
            modules = _modules_in(folder) if is_project else {}
            for module in (m for m in modules if PACKAGE_FOLDERS & set(Path(_origin(m)).parts)):
                for name in importlib.metadata.packages_distributions().get(module, ()):
                    if package_name(name) != "pytest-devperf":
                        yield Installation(importlib.metadata.distribution(name), folder, None)

    def other_clones(self) -> list[Path]:
        """The other working trees from which this one's modules would be imported."""
        clones = []
        for folder in self._projects:
            for module, file in _modules_in(folder).items():
                inside = file.relative_to(self._top).parts
                origin = Path(_origin(module)).parts
                clone = Path(*origin[: -len(inside)])
                is_elsewhere = origin[-len(inside) :] == inside and clone != self._top
                if is_elsewhere and (clone / ".git").exists():
                    clones.append(clone)
        return list(filter(self._is_same_project, dict.fromkeys(clones)))

    def _is_same_project(self, other: Path) -> bool:
        """Another repository may merely have a module of the same name."""
        names = set(TreeProjects(other, other)._projects.values()) & set(self._projects.values())
        return any(names) or checkout.share_history(self._top, other)


def require_current(installation: Installation) -> None:
    """Raise unless the head's installed copy was made from the working tree as it is."""
    name = installation.distribution.name
    folder = installation.folder
    source = installation.source
    copy = throwaway()
    if source and copy and source.is_relative_to(copy.original):
        source = copy.copy / source.relative_to(copy.original)
    if source and source != folder:
        raise InputError(
            f"{name} was built from {source}, another clone. Run: pip install -e {folder}"
        )
    file = installation.outdated_file()
    if file:
        raise InputError(
            f"the tests import an installed copy of {name}, which differs from {file}. "
            f"Install the working tree again: pip install {folder}"
        )


def _modules_in(project: Path, packages_only: bool = False) -> dict[str, Path]:
    """Each top-level module's file, by its name."""
    folders = [project / folder for folder in _SOURCE_FOLDERS]
    found = {file.stem: file for folder in folders for file in folder.glob("*.py")}
    found = {} if packages_only else found
    found |= {file.parent.name: file for folder in folders for file in folder.glob("*/__init__.py")}
    return {
        name: file
        for name, file in found.items()
        if name.isidentifier() and not _NOT_SHIPPED.match(name)
    }


def _origin(module: str, resolved: bool = True) -> str:
    """The file that importing it would load."""
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(module)
        if spec and spec.has_location and spec.origin:
            return os.path.realpath(spec.origin) if resolved else spec.origin
    return ""


def _same_text(one: Path, other: Path) -> bool:
    return other.is_file() and one.read_bytes().splitlines() == other.read_bytes().splitlines()


_LISTING = (
    "import importlib.metadata as m, json; "
    "print(json.dumps({str(d.name).lower(): d.version for d in list(m.distributions())[::-1]}))"
)


def package_difference(python: str) -> str:
    """Such as `torch 2.6.0 -> 2.7.0`. The other's versions come first."""
    return software_difference(_packages(python), _packages(sys.executable))


def _packages(python: str) -> dict[str, str]:
    listed = subprocess.run([python, "-c", _LISTING], capture_output=True, encoding="utf-8")
    lines = listed.stdout.splitlines()  # a sitecustomize may have printed too
    return dict(json.loads(lines[-1])) if listed.returncode == 0 else {}
