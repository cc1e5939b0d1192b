"""What a project has stored of its tuning: its tables, and what Triton's autotuners chose."""

import functools
from pathlib import Path

from ... import virtual_gpu
from ...records.files.tuning_table import TuningTable, table_path
from ...records.origin import Origin
from ...runner.settings import Settings
from ...verdicts.baselines.store import BaselineStore
from .device_set import DeviceSet
from .failures import usage_errors


class Tunings:
    """A target takes those of the real GPU that it stands for."""

    def __init__(self, settings: Settings, devices: DeviceSet) -> None:
        self._settings = settings
        self._devices = devices
        self._folder = Path(settings.baselines)
        self._store = BaselineStore(self._folder)
        self._tables: dict[Path, TuningTable] = {}

    def table(self, device: str) -> TuningTable:
        device_class = next(iter(self._real_classes), self._devices.class_of(device))
        path = table_path(self._folder, device_class)
        if path not in self._tables:
            self._tables[path] = TuningTable.load(path)
        return self._tables[path]

    def winners(self, origin: Origin) -> dict[str, str]:
        """What the autotuners of this case chose on that GPU."""
        with usage_errors():
            entries = [self._store.entries(name).get(origin.key) for name in self._real_classes]
        choices = (entry.trace.choices for entry in entries if entry and entry.trace)
        return next(filter(None, choices), {})

    @functools.cached_property
    def _real_classes(self) -> list[str]:
        if not self._settings.is_virtual:
            return []
        return self._store.classes_of(virtual_gpu.target().model)
