"""The module `torch.toy`, with the names that `torch.cuda` has. Its work is done at once."""

import contextlib
import time
from types import SimpleNamespace


class Event:
    def __init__(self, enable_timing=False):
        self._time = None

    def record(self):
        self._time = time.perf_counter()

    def query(self):
        return True

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return (end._time - self._time) * 1e3


def get_device_properties(index):
    return SimpleNamespace(name="Toy One", total_memory=2 << 30, L2_cache_size=4 << 20)


def device(index):
    return contextlib.nullcontext()


def device_count():
    return 2


def current_device():
    return 0


def is_available():
    return True


def is_initialized():
    return True


def synchronize():
    pass


def manual_seed_all(seed):
    pass


def _is_in_bad_fork():
    return False
