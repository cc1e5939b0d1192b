"""Naming a test so that its baseline is found from any folder, and by any process."""

import functools
from pathlib import Path

import pytest

from ...compat import pytest_internals
from ...names import mentions
from .runtime import Runtime

# Set on the items that workloads and suites make.
DEVICE = pytest.StashKey[str]()
GROUP = pytest.StashKey[int]()
KEY = pytest.StashKey[str]()
SOURCE = pytest.StashKey[str]()  # the option that collects the item
WANTED = pytest.StashKey[tuple[str, ...]]()  # in a worker: the cases that will be opened, if known
LEFT_TO_RANKS = pytest.StashKey[list[str | None]]()  # in a worker: the cases that it can't run


def measures(item: pytest.Item) -> bool:
    uses_fixture = not {"devperf", "benchmark"}.isdisjoint(getattr(item, "fixturenames", ()))
    if uses_fixture or item.get_closest_marker("devperf") is not None:
        return True
    # Which fixture it asks for at run time can't be known, so such a test is kept.
    functions = getattr(item, "function", None), *pytest_internals.fixture_functions(item)
    return any(mentions(fn, "getfixturevalue") for fn in functions)


def group_of(item: pytest.Item) -> int:
    """On how many ranks the test runs, as far as that is known before it does."""
    marked = (marker.kwargs.get("group") for marker in item.iter_markers("devperf"))
    size = item.stash.get(GROUP, None) or next(filter(None, marked), 1)
    return size if isinstance(size, int) else 1


def device_of(item: pytest.Item) -> str:
    default = item.stash.get(DEVICE, None) or Runtime.of(item.config).devices.names[0]
    return _device_parameter(item) or default


def _device_parameter(item: pytest.Item) -> str | None:
    return item.callspec.params.get("device_context") if hasattr(item, "callspec") else None


def key_of(item: pytest.Item) -> str:
    """Like the node id, but without the device or a suffix from xdist."""
    if KEY in item.stash:
        return item.stash[KEY]
    inside_file = [node for node in item.listchain() if not isinstance(node, pytest.File)]
    names = [node.name for node in inside_file if node.path == item.path and node.parent]
    device = _device_parameter(item)
    if device:
        names[-1] = names[-1].removesuffix(f"[{device}]").replace(f"-{device}]", "]")
    return "::".join([file_key(item.path, item.config.rootpath), *names])


@functools.cache
def file_key(path: Path, rootdir: Path) -> str:
    """The path from the rootdir, or for an installed test (--pyargs) from its top package."""
    if path.is_relative_to(rootdir) and "site-packages" not in path.relative_to(rootdir).parts:
        return path.relative_to(rootdir).as_posix()
    top = path.parent
    while (top / "__init__.py").exists():
        top = top.parent
    return path.relative_to(top).as_posix()


def selector_of(item: pytest.Item) -> tuple[str, ...]:
    """The arguments that run only this test."""
    if SOURCE in item.stash:
        return item.stash[SOURCE], "-k", item.name
    folder = item.config.invocation_params.dir
    path = item.path.relative_to(folder) if item.path.is_relative_to(folder) else item.path
    names = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return ("::".join([path.as_posix(), *names, item.name]),)
