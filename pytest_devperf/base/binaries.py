"""Whether the two sides of a paired run have loaded binaries from their own native sources."""

import fnmatch
import functools
import hashlib
import os
import re
import struct
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from ..errors import CaseError
from ..names import PACKAGE_FOLDERS
from . import checkout

_HOST_SOURCES = {".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inl", ".pyx", ".rs", ".f90"}
_DEVICE_SOURCES = {".cu", ".cuh", ".hip", ".mm", ".metal", ".sycl"}
# The libraries of the system, of a GPU's toolkit, and of compilers that run inside the process.
_NOT_THE_PROJECTS = re.compile(r"^/(usr/)?lib|^/nix/|/(cuda|nvidia|rocm)|torchinductor|\.triton/")
_CODE_AND_DATA = b".text", b".rodata", b".data", b".nv_fatbin", b".hip_fatbin"
_COMMENT_OR_TEXT = re.compile(rb'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*")', re.DOTALL)


def loaded_libraries() -> list[str]:
    """The native code in this process. Only Linux lists all of it; elsewhere torch knows some."""
    maps = Path("/proc/self/maps")
    lines = os.fsdecode(maps.read_bytes()) if maps.exists() else ""
    files = re.findall(r"^\S+ r-x\S+ \S+ \S+ \S+ +(/.*)$", lines, re.MULTILINE)
    files += sys.modules["torch"].ops.loaded_libraries if "torch" in sys.modules else ()
    return [file for file in dict.fromkeys(files) if not file.endswith(" (deleted)")]


def project_libraries(installed: Collection[str] = ()) -> tuple[str, ...]:
    """The loaded libraries that may be the project's own: these files, and those of no package."""
    prefixes = tuple(os.path.realpath(prefix) + os.sep for prefix in (sys.prefix, sys.base_prefix))

    def is_foreign(file: str) -> bool:
        packaged = file.startswith(prefixes) or not PACKAGE_FOLDERS.isdisjoint(Path(file).parts)
        return packaged or bool(_NOT_THE_PROJECTS.search(file))

    return tuple(file for file in loaded_libraries() if file in installed or not is_foreign(file))


class NativeSources:
    """The native sources whose code differs between the working tree and the base's checkout.

    Only tracked files count, since builds leave sources of their own in the tree.
    """

    def __init__(self, head: Path, base: Path, commit: str, ignored: Iterable[str]) -> None:
        self._head = head
        names = checkout.changed_files(head, commit)
        native = (name for name in names if Path(name).suffix in _HOST_SOURCES | _DEVICE_SOURCES)
        wanted = [name for name in native if not any(fnmatch.fnmatch(name, p) for p in ignored)]
        self._changed = [name for name in wanted if _code(head / name) != _code(base / name)]

    def verify(self, head: Collection[str], base: Collection[str], on_cpu: bool) -> None:
        """Raise unless the libraries that the two sides have loaded reflect the change."""
        changed = [n for n in self._changed if not (on_cpu and Path(n).suffix in _DEVICE_SOURCES)]
        if not (changed and head):
            return
        names = ", ".join(sorted({Path(file).name for file in head})[:3])
        escape = f"If nothing measured is built from it, give --devperf-against-ignore={changed[0]}"
        if set(map(_digest, head)) == set(map(_digest, base)):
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


def _digest(file: str) -> bytes:
    status = Path(file).stat()
    return _digest_of(file, status.st_size, status.st_mtime_ns)


@functools.lru_cache(256)
def _digest_of(file: str, *version: int) -> bytes:
    """Of an ELF file's code and data alone, since two builds differ in their paths and ids."""
    content = Path(file).read_bytes()
    if content.startswith(b"\x7fELF\x02\x01"):  # 64 bits, little-endian
        start, size, count, names_at = struct.unpack_from("<Q10xHHH", content, 0x28)
        sections = [struct.unpack_from("<I20xQQ", content, start + n * size) for n in range(count)]
        names = content[sections[names_at][1] :] if sections else b""
        own = (s for s in sections if names.startswith(_CODE_AND_DATA, s[0]))
        content = (
            b"".join(content[offset : offset + length] for _, offset, length in own) or content
        )
    return hashlib.sha256(content).digest()
