"""The part of a case's fingerprint that comes from outside the project's source."""

import functools
import importlib.metadata
import os
import platform
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from ...names import file_of, package_name
from ...records.fingerprint import Facts, facts_of
from ...units import short_hash
from .libraries import code_digest, loaded_libraries, project_libraries

# pytest, this plugin and the installer load these, and a measured call gets nothing from them.
_TOOLING = re.compile(
    "pytest.*|pluggy|iniconfig|packaging|pygments|execnet|coverage|tomli|exceptiongroup"
    "|c?attrs|jsonschema.*|referencing|rpds-py|filelock|py-cpuinfo.*|pip|setuptools"
)
# Native code reads these, so we can't watch it do so.
_NATIVE_VARIABLES = (
    "ATEN_",
    "DNNL_",
    "GLIBC_TUNABLES",
    "GOMP_",
    "KMP_AFFINITY",
    "KMP_BLOCKTIME",
    "LD_PRELOAD",
    "LRU_CACHE_CAPACITY",
    "MALLOC_",
    "MKL_",
    "NPY_",
    "OMP_",
    "ONEDNN_",
    "OPENBLAS_",
    "PYTHONDEVMODE",
    "PYTHONMALLOC",
    "PYTHONTRACEMALLOC",
    "THP_MEM_ALLOC_ENABLE",
    "TORCH_MKLDNN_",
)
# The system or conda may provide these, and then no Python package has their version.
_COMPUTE_LIBRARY = re.compile(r"blas|lapack|mkl|lib[gi]?omp|dnnl|malloc|libtorch")
_MODULE_IN_RECORD = re.compile(r"^(\w+)(?:/|\.py,|\.[\w.-]*(?:so|pyd),)", re.MULTILINE)
_NATIVE_IN_RECORD = re.compile(r"\.(?:so|pyd|dylib|dll)[.\d]*,([^,\n]*)")


def environment_facts(variables_read: Iterable[str]) -> Facts:
    """A variable's value may be a secret, so only a short hash of it is kept."""
    values = {"python": platform.python_version(), "libc": platform.libc_ver()[1]}
    values |= _loaded_packages()
    for file in map(Path, loaded_libraries()):
        if _COMPUTE_LIBRARY.search(file.name) and file.is_file():
            values[file.name] = short_hash(file.stat().st_size)
    for name in variables_read:
        values[f"${name}"] = short_hash(os.environ.get(name))
    native = sorted(name for name in os.environ if name.startswith(_NATIVE_VARIABLES))
    settings = short_hash([os.environ[name] for name in native])
    values["native variables"] = (" ".join(native) or "none") + settings
    return facts_of(values)


def binary_facts() -> Facts:
    files = filter(Path.is_file, map(Path, project_libraries()))
    return facts_of({file.name: f"#{code_digest(str(file)).hex()[:8]}" for file in files})


def _loaded_packages() -> dict[str, str]:
    versions: dict[str, str] = {}
    for distribution, modules in _distributions(tuple(sys.path)):
        folder = str(distribution.locate_file(""))
        # A module of the project's, or another package's, may have the same name.
        if any(_lies_in(sys.modules[name], folder) for name in modules & sys.modules.keys()):
            versions |= _version_of(distribution)
    return versions


def _lies_in(module: object, folder: str) -> bool:
    """A namespace package has no file, and may lie anywhere."""
    file = file_of(module)
    return not file or file.startswith(folder)


@functools.lru_cache(maxsize=1)
def _distributions(path: tuple[str, ...]) -> list[tuple[importlib.metadata.Distribution, set[str]]]:
    """Each with its top-level modules. `packages_distributions` takes ten times as long."""
    found = []
    for distribution in importlib.metadata.distributions(path=list(path)):
        declared = (distribution.read_text("top_level.txt") or "").split()
        modules = declared or _MODULE_IN_RECORD.findall(distribution.read_text("RECORD") or "")
        found.append((distribution, set(modules or [distribution.name or ""])))
    return found


@functools.cache
def _version_of(distribution: importlib.metadata.Distribution) -> dict[str, str]:
    """With a hash of its native files, since a build from source keeps its version."""
    metadata = distribution.metadata
    name = package_name(metadata["Name"])
    if _TOOLING.fullmatch(name) or distribution.entry_points.select(group="pytest11"):
        return {}
    native = sorted(_NATIVE_IN_RECORD.findall(distribution.read_text("RECORD") or ""))
    return {name: f"{metadata['Version']}{short_hash(native) if native else ''}"}
