"""What the table that torch was built from says of its operators."""

import functools
import re
from pathlib import Path

import torchgen

_TABLE = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"


@functools.cache
def _entries() -> dict[str, str]:
    entries = _TABLE.read_text(encoding="utf-8").split("\n- func: ")[1:]
    return {entry.partition("(")[0]: entry for entry in entries}


@functools.cache
def with_own_kernels() -> frozenset[str]:
    """Those that have one for CUDA. A CPU build would decompose many of them."""
    own = re.compile(r"^    (\w+, )*CUDA(, \w+)*:|^  ufunc_inner_loop", re.MULTILINE)
    names = {name for name, entry in _entries().items() if own.search(entry)}
    for name, entry in _entries().items():
        delegate = re.search(r"^  structured_delegate: (\S+)", entry, re.MULTILINE)
        if delegate and delegate[1] in names:
            names.add(name)
    return frozenset(names)


def checks_devices(full_name: str) -> bool:
    """Whether all its tensors must be on one device, even those that hold a single number."""
    name = full_name.removeprefix("aten::")
    is_unchecked = re.search(r"^  device_check: NoCheck", _entries().get(name, ""), re.MULTILINE)
    return name in with_own_kernels() and not is_unchecked
