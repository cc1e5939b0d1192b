"""Where what has been built for targets is kept from run to run."""

import os
from pathlib import Path

from ..errors import InputError


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = Path(os.environ.get("DEVPERF_CACHE_DIR") or f"{home}/pytest-devperf").expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Set DEVPERF_CACHE_DIR to a folder") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} can't be written to. Set DEVPERF_CACHE_DIR to another folder")
    return folder.absolute()
