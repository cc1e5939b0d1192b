"""The native libraries that this process has loaded."""

import functools
import hashlib
import os
import re
import struct
import sys
from collections.abc import Collection
from pathlib import Path

from ...names import PACKAGE_FOLDERS

# The libraries of the system, of a GPU's toolkit, and of compilers that run inside the process.
_NOT_THE_PROJECTS = re.compile(r"^/(usr/)?lib|^/nix/|/(cuda|nvidia|rocm)|torchinductor|\.triton/")
_CODE_AND_DATA = b".text", b".rodata", b".data", b".nv_fatbin", b".hip_fatbin"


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


def code_digest(file: str) -> bytes:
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
