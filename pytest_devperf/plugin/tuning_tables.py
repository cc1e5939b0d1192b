"""The tuning table that a pytest run reads."""

from pathlib import Path

import pytest

from ..devices import device_class
from ..devices.protocol import Device
from ..store.tuning_table import TuningTable, table_path
from .runtime import Runtime

_TABLES = pytest.StashKey[dict[Path, TuningTable]]()


def stored_table(runtime: Runtime, device: Device) -> TuningTable:
    path = table_path(Path(runtime.settings.baselines), device_class(device))
    tables = runtime.config.stash.setdefault(_TABLES, {})
    if path not in tables:
        tables[path] = TuningTable.load(path)
    return tables[path]
