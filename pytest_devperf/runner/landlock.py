"""Keeping a process from changing files, with Linux's Landlock.

The constants are from linux/landlock.h. The system calls have the same numbers on every processor.
"""

import ctypes
import functools
import os
import struct
import sys
from collections.abc import Iterable

_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_FOR_VERSION = 1
_PATH_BENEATH = 1
_SET_NO_NEW_PRIVILEGES = 38

_WRITE = 1 << 1
_REMOVE_OR_CREATE = 0b1_1111_1111 << 4  # two bits for removing, and seven kinds of file to create
_MOVE = 1 << 13  # since version 2
_TRUNCATE = 1 << 14  # since version 3
_NOT_FILES = "/dev", "/proc"


@functools.cache
def version() -> int:
    """Zero where the kernel has no Landlock, or a container forbids it."""
    if sys.platform != "linux":
        return 0
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_FOR_VERSION)
    except OSError:
        return 0


def confine(folders: Iterable[str], allow_adding: bool) -> None:
    """From now on, nothing outside these folders can be created, replaced, moved or deleted.

    It binds this thread and all that it starts, native code too, and can't be undone. With
    `allow_adding` a file can still be written to, as a log is, unless that could also empty it.
    """
    rights = _REMOVE_OR_CREATE
    rights |= _MOVE if version() >= 2 else 0
    rights |= _TRUNCATE if version() >= 3 else 0
    rights |= 0 if allow_adding and version() >= 3 else _WRITE
    attributes = struct.pack("=Q", rights)
    ruleset = _call(_CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for folder in filter(os.path.isdir, (*folders, *_NOT_FILES)):
            _allow(ruleset, folder, rights)
        ctypes.CDLL(None).prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, folder: str, rights: int) -> None:
    descriptor = os.open(folder, os.O_PATH)
    try:
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)


def _call(number: int, *arguments: int | bytes | None) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(number), *wide)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"Landlock: {os.strerror(code)}")
    return result
