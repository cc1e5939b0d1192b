"""Pausing Python's garbage collector."""

import contextlib
import gc
import sys
from collections.abc import Iterator

_OLDEST = 2  # the generation of a full collection


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
            gc.collect(0)  # cycles that were made meanwhile may hold tensors


@contextlib.contextmanager
def imports_frozen() -> Iterator[None]:
    """Keep the collector off torch's objects: walking them takes a run most of a second."""
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        freeze()
        gc.enable()


def freeze() -> None:
    """Hide today's objects from the collector, until a measured call collects by itself."""
    gc.freeze()
    if _thaw not in gc.callbacks:
        gc.callbacks.append(_thaw)


def _thaw(phase: str, info: dict[str, int]) -> None:
    """Such a collection must cost what it does in the user's program, where nothing is frozen."""
    if phase == "start" and info["generation"] == _OLDEST and not gc.isenabled():
        caller = sys._getframe().f_back
        if caller and not str(caller.f_globals.get("__name__")).startswith(f"{__package__}."):
            gc.unfreeze()
