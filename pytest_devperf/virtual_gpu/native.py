"""The virtual GPU's C++: building it once for each torch, and calling it."""

import ctypes
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from ..errors import InputError
from ..records.files.folders import cache_folder
from ..units import OUTPUT_SHOWN

_SOURCE = Path(__file__).with_name("device.cpp")
_SOURCES = _SOURCE, _SOURCE.with_name("allocator.h")
_TORCH = Path(torch.__file__).parent
_CURE = "Use a torch from 2.6 to 2.16 on Linux, or --devperf-target=cpu"
# A release that has changed what the C++ relies on may crash, so another process tries first.
_TRIAL = """
import ctypes, sys, torch
ctypes.PyDLL(sys.argv[1]).install()
torch.cuda._initialized = True
assert torch.empty(4, device="cuda").view(2, 2).is_cuda
assert torch.empty(4, pin_memory=True).is_pinned()
torch.Stream("cuda").record_event().synchronize()
"""

_WHOLE = ctypes.c_int64

_library: Any = None


def load(progress: Callable[[str], None]) -> None:
    global _library
    if sys.platform == "win32":
        raise InputError(f"a virtual GPU can't run on Windows. {_CURE}")
    build = (
        torch.__version__,
        torch.version.git_version,
        str(_TORCH),
        [each.read_bytes() for each in _SOURCES],
    )
    digest = hashlib.sha256(repr(build).encode()).hexdigest()[:16]
    path = cache_folder() / f"virtual-gpu-{digest}.so"
    if not _is_whole(path):
        with FileLock(path.with_suffix(".lock")):
            if not _is_whole(path):
                progress(f"building the virtual GPU for torch {torch.__version__}, this once")
                _build(path)
    try:
        _library = ctypes.PyDLL(str(path))
    except OSError as error:
        raise InputError(f"the virtual GPU can't be loaded: {error}. Delete that file") from None
    _library.install()


def _is_whole(path: Path) -> bool:
    """Loading a library that was cut short kills the process."""
    try:
        return path.with_suffix(".sha256").read_bytes() == _checksum(path)
    except OSError:
        return False


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _build(path: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise InputError(
            f"a virtual GPU needs a C++ compiler, and there is no {compiler[0]}. Install one, as "
            "with `apt install g++`, or name yours in CXX"
        )
    draft = path.with_suffix(".draft")
    _run([*compiler, *_flags(), "-o", str(draft)], f"can't be built with {compiler[0]}")
    _run([sys.executable, "-c", _TRIAL, str(draft)], "doesn't work")
    path.with_suffix(".sha256").write_bytes(_checksum(draft))
    draft.replace(path)


def _flags() -> list[str]:
    libraries = _TORCH / "lib"
    flags = ["-std=c++20", "-O1", "-w", "-shared", "-fPIC", str(_SOURCE), f"-I{_TORCH / 'include'}"]
    flags.append(f"-idirafter{sysconfig.get_config_var('prefix')}/include")  # conda's are there
    flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}")
    if torch.distributed.is_available():
        flags.append("-DWITH_DISTRIBUTED")
    return [*flags, f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lc10", "-ltorch_cpu"]


def _run(command: list[str], failure: str) -> None:
    ended = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if ended.returncode:
        output = ended.stderr[-OUTPUT_SHOWN:].strip() or f"it ended with {ended.returncode}"
        version = torch.__version__
        raise InputError(f"the virtual GPU {failure} on torch {version}. {_CURE}.\n{output}")


def is_loaded() -> bool:
    return _library is not None


def call(name: str, *arguments: Any) -> int:
    """One of the library's functions. A plain number is passed with 64 bits."""
    return int(
        _function(name)(*(_WHOLE(each) if type(each) is int else each for each in arguments))
    )


@functools.cache
def _function(name: str) -> Any:
    function = _library[name]
    function.restype = _WHOLE
    return function


def resize(storage: torch.UntypedStorage, size: int) -> None:
    """Its content is lost."""
    if size:  # an error for lack of memory can't pass through ctypes
        torch.empty(size, dtype=torch.uint8, device=storage.device)
    call("resize", storage._cdata, size)
