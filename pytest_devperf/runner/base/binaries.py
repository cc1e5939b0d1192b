"""Whether the two sides of a paired run have loaded binaries from their own native sources."""

import fnmatch
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from ...errors import CaseError
from ...timing.fingerprint.libraries import code_digest
from . import checkout

_HOST_SOURCES = {".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inl", ".pyx", ".rs", ".f90"}
_DEVICE_SOURCES = {".cu", ".cuh", ".hip", ".mm", ".metal", ".sycl"}
_COMMENT_OR_TEXT = re.compile(rb'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)


class NativeSources:
    """The native sources whose code differs between the working tree and the base's checkout.

    Only tracked files count, since builds leave sources of their own in the tree.
    """

    def __init__(self, head: Path, base: Path, commit: str, ignored: Iterable[str]) -> None:
        self._head = head
        names = checkout.changed_files(head, commit)
        native = (name for name in names if Path(name).suffix in _HOST_SOURCES | _DEVICE_SOURCES)
        wanted = [name for name in native if not any(fnmatch.fnmatch(name, p) for p in ignored)]
        self.changed = [name for name in wanted if _code(head / name) != _code(base / name)]

    def verify(self, head: Collection[str], base: Collection[str], on_cpu: bool) -> None:
        """Raise unless the libraries that the two sides have loaded reflect the change."""
        changed = [n for n in self.changed if not (on_cpu and Path(n).suffix in _DEVICE_SOURCES)]
        if not (changed and head):
            return
        names = ", ".join(sorted({Path(file).name for file in head})[:3])
        escape = f"If nothing measured is built from it, give --devperf-against-ignore={changed[0]}"
        if set(map(code_digest, head)) == set(map(code_digest, base)):
            raise CaseError(
                f"{changed[0]} differs from the base's, but both sides have loaded the same binary "
                f"({names}). Rebuild the working tree, and have --devperf-against-build build the "
                f"base where its tests will load it. {escape}"
            )
        built = max(Path(file).stat().st_mtime for file in head)
        for name in changed:
            source = self._head / name
            if source.exists() and source.stat().st_mtime > built:
                raise CaseError(
                    f"{name} has changed since the working tree's binary ({names}) was built. "
                    f"Rebuild it. {escape}"
                )


def _code(path: Path) -> list[bytes]:
    """Its words without the comments, which change no binary."""
    text = path.read_bytes() if path.is_file() else b""
    return _COMMENT_OR_TEXT.sub(lambda found: (found[1] or b"").hex().encode() + b" ", text).split()
