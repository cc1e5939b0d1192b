"""The wire format, and the messages that start and end a worker.

A message is one line of JSON. This file needs neither torch nor numpy, so that a worker can use it
before it knows whose code to import.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...records.codec import decode, encode

PROTOCOL_VERSION = 9  # the base of a paired run may have another release installed
WORKER_PLUGIN = "devperf-worker"
LINE_START = b'{"message"'

_KINDS: dict[str, type["Message"]] = {}


class Message:
    """The base of the dataclasses that travel between processes."""

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = cls

    def to_line(self) -> bytes:
        return json.dumps({"message": type(self).__name__, "fields": encode(self)}).encode() + b"\n"

    @staticmethod
    def from_line(line: bytes) -> "Message":
        data = json.loads(line)
        return decode(_KINDS[data["message"]], data["fields"])


@dataclass(frozen=True)
class Side:
    """Where one side of a paired run has its code, and where it must load none from."""

    tree: str
    other_trees: tuple[str, ...]
    own_folders: tuple[str, ...] = ()  # which may lie inside one of the other trees
    copies: tuple[str, ...] = ()  # the files that were installed from the head
    site: str = ""  # where this side's project is installed apart
    installed: tuple[str, ...] = ()  # the top-level modules that come from there
    borrowed: tuple[str, ...] = ()  # the files in its tree that are the head's tests
    is_copy: bool = False  # of the working tree, so both have the same code
    is_confined: bool = False  # it may change files only in its own folders


@dataclass
class Start(Message):
    """Become a copy of the controller's pytest run. The answer is `Ready`."""

    folder: str
    arguments: tuple[str, ...]
    rootdir: str
    files: tuple[str, ...]  # of the tests that it may be asked to run
    settings: dict[str, Any]
    path: tuple[str, ...]  # its sys.path
    own_environment: bool = False  # another interpreter keeps its own sys.path after that one
    variables: dict[str, str] = field(default_factory=dict)
    side: Side | None = None  # in a paired run, unless it is the head and needs no redirection
    searched: tuple[str, ...] = ()  # further folders to collect, which show the tests that are gone
    home: str = ""  # a scratch folder that its group shares
    rank: int = 0
    size: int = 1


@dataclass
class Ready(Message):
    tests: tuple[str, ...] = ()
    changed_environment: bool = False  # the project's imports have set a variable


@dataclass
class ShowStack(Message):
    """Answered with `Stack`, by another thread, so even while the worker hangs."""


@dataclass
class Stack(Message):
    frames: tuple[str, ...]
    file: str  # of the innermost frame
    collectives: int | None = None  # that it has started on the default group


@dataclass
class Quit(Message):
    exit_code: int = 0


@dataclass
class Fatal(Message):
    reason: str


@dataclass
class Exited(Message):
    """The controller adds this when a worker's output has ended."""


CHOICES = "DEVPERF_CHOICES_DIR"
_CACHES = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "HELION_CACHE_DIR", CHOICES


def own_caches(folder: str | Path, with_driver: bool = False) -> dict[str, str]:
    """The variables that move the caches into this folder. The driver's holds no choices."""
    names = (*_CACHES, "CUDA_CACHE_PATH") if with_driver else _CACHES
    return {name: str(Path(folder, name.lower())) for name in names}
