"""`torch.save` and `torch.load` for large tensors, whose zeros would fill the disk or the host.

Such a file lasts only as long as the run, so no other program has to read it.
"""

from typing import Any

import torch

from . import values

_BLANK = "{}.blank"  # a record of this name says that the other one was left empty


def adapt_checkpoints() -> None:
    serialization: Any = torch.serialization
    save = serialization._save
    load = serialization._load
    serialization._save = lambda value, file, *rest: save(value, _Archive(file), *rest)
    serialization._load = lambda file, *rest, **named: load(_Archive(file), *rest, **named)


class _Archive:
    def __init__(self, archive: Any) -> None:
        self._archive = archive

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)

    def write_record(self, name: str, data: Any, size: int) -> None:
        if values.is_cleared(data):
            self._archive.write_record(_BLANK.format(name), "", 0)
            self._archive.write_record(name, "", 0)
        else:
            self._archive.write_record(name, data, size)

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        if not self._archive.has_record(_BLANK.format(name)):
            return self._archive.get_storage_from_record(name, size, kind)
        zeros = torch.empty(size, dtype=torch.uint8, device=values.HOST)
        values.clear_on_the_host(zeros)
        return zeros
