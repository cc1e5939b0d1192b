"""The folders beside the project: the cache, and the throwaway copy that a process may run in."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError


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


_VARIABLE = "DEVPERF_THROWAWAY"


class Throwaway(NamedTuple):
    """The top of the copy, and that of the user's own tree."""

    copy: str
    original: str

    @property
    def variables(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(self)}


def throwaway() -> Throwaway | None:
    value = os.environ.get(_VARIABLE)
    return Throwaway(*json.loads(value)) if value else None
