"""Calling the stored winner in production."""

import atexit
import logging
import os
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import virtual_gpu
from ..calls.call import Call
from ..calls.conditions import Conditions
from ..calls.options import CaseOptions
from ..devices import device_class, open_device
from ..devices.protocol import Device
from ..errors import CaseError, InputError, unknown
from ..records.files.tuning_table import TuningTable, ValidatorMismatch, table_path
from ..verdicts.baselines.store import stored_class
from .outcome import TuneSettings
from .race import race
from .signature import current_validators, operator_signature, params_signature

T = TypeVar("T")

_log = logging.getLogger("pytest_devperf.tuning")
_MOST_REMEMBERED = 10_000  # bounds the memory where shapes keep changing


def tuned(
    candidates: Mapping[str, Callable[..., T]],
    table: str | os.PathLike[str] = "baselines",
    *,
    operator: str | None = None,
    default: str | None = None,
    allow: Collection[str] = (),
    tune_on_miss: bool = False,
    write_at_exit: bool = False,
    settings: TuneSettings | None = None,
    enabled: bool = True,
) -> Callable[..., T]:
    """A function that calls the stored winner for its arguments, or else the default.

    `table` is a table's file, or a baselines folder, from which each device gets its own.
    The default is the first candidate. DEVPERF_TUNING=0 in the environment switches it off.
    """
    signature = operator_signature(candidates, operator)
    default = next(iter(candidates)) if default is None else default
    if default not in candidates:
        raise unknown("default", default, candidates)
    if not enabled or os.environ.get("DEVPERF_TUNING", "").lower() in ("0", "false", "off"):
        return candidates[default]
    racing = (settings or TuneSettings()) if tune_on_miss else None
    chooser = _Chooser(dict(candidates), signature, Path(table).absolute(), allow, racing)
    if write_at_exit:
        atexit.register(chooser.save)
    chosen: dict[Any, Callable[..., T]] = {}

    def dispatch(*args: Any, **kwargs: Any) -> T:
        key: Any = tuple(map(_key, args))
        if kwargs:
            key = key, *kwargs, *map(_key, kwargs.values())
        kernel = chosen.get(key)
        if kernel is None:
            if len(chosen) >= _MOST_REMEMBERED:
                chosen.clear()
            name = chooser.choose(Call(dispatch, args, kwargs))
            kernel = candidates[name or default]
            chosen[key] = kernel
        return kernel(*args, **kwargs)

    return dispatch


def _key(value: Any) -> Any:
    """A key that is at least as specific as `params_signature`, and much quicker to make."""
    if isinstance(value, Tensor):
        try:
            return value.shape, value.stride(), value.dtype, value.device
        except RuntimeError:  # it has no strides
            return params_signature(value), value.device
    kind = type(value)
    if kind is int or kind is bool or kind is str or value is None:
        return kind, value
    if kind is tuple or kind is list:
        return tuple(map(_key, value))
    return kind if kind is float else params_signature(value)


@dataclass
class _Chooser:
    """Finds the winner for a call that is not remembered yet, loading tables as they are needed."""

    _candidates: dict[str, Callable[..., Any]]
    _operator: str
    _place: Path
    _allow: Collection[str]
    _racing: TuneSettings | None
    _tables: dict[torch.device, tuple[Device, Path, TuningTable]] = field(default_factory=dict)
    _lock: Any = field(default_factory=threading.RLock)  # also keeps two races apart

    def choose(self, call: Call) -> str | None:
        """A bad table is logged and never raised, so that production goes on."""
        devices = (tensor.device for tensor in call.arguments if not tensor.is_cpu)
        params = params_signature(*call.args, **call.kwargs)
        with self._lock:
            try:
                device, _, table = self._table(next(devices, torch.device("cpu")))
                return self._stored(table, params) or self._raced(table, params, call, device)
            except (InputError, CaseError) as error:
                _log.warning("%s(%s) uses the default: %s", self._operator, params, error)
                return None

    def _table(self, where: torch.device) -> tuple[Device, Path, TuningTable]:
        if where not in self._tables:
            device = open_device(str(where), torch.get_num_threads())
            path = self._place
            if path.suffix.lower() != ".json":
                path = table_path(path, stored_class(path, device_class(device)))
            if not (path.exists() or self._racing):
                _log.warning("there is no tuning table %s", path)
            table = TuningTable.load(path, current_validators(device.name))
            self._tables[where] = device, path, table
        return self._tables[where]

    def _stored(self, table: TuningTable, params: str) -> str | None:
        entry = table.lookup(self._operator, params)
        if entry is None:
            _log.info("%s(%s) is not in the table", self._operator, params)
            return None
        try:
            entry.check(table.validators, self._allow)
        except ValidatorMismatch as error:
            _log.warning("%s", error)
            return None
        kernel = entry.kernel_among(self._candidates)
        if kernel is None:
            _log.warning("%s: the stored winner %r is no candidate", entry.key, entry.kernel)
            return None
        _log.debug("%s uses %s", entry.key, entry.kernel)
        return kernel

    def _raced(self, table: TuningTable, params: str, call: Call, device: Device) -> str | None:
        if not self._racing or virtual_gpu.is_installed():  # whose times are made up
            return None
        conditions = Conditions(device, CaseOptions(), torch.get_num_threads())
        tuning = race(self._candidates, call, conditions, self._racing)
        seconds = tuning.candidates[tuning.winner].seconds or 0
        table.add(self._operator, params, tuning.winner, float(f"{seconds * 1e3:.4g}"))
        _log.info("%s(%s) was tuned: %s wins", self._operator, params, tuning.winner)
        return tuning.winner

    def save(self) -> None:
        for _, path, table in self._tables.values():
            try:
                table.save(path)
            except InputError as error:
                _log.warning("the tuning results were not saved: %s", error)
