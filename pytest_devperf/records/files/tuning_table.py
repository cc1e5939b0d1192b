"""The tuning table: the fastest kernel for each operator and set of parameters."""

import os
import re
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...errors import InputError
from ..dtypes import respelt
from .entry_file import EntryFormat, next_revision
from .writing import safe_name

AnyPath = str | os.PathLike[str]
_TENSOR_DTYPE = re.compile(r"(?:^|(?<=[ +=]))[\w.]+(?=\[[\dx]*/)")


def _respelt(params: str) -> str:
    return _TENSOR_DTYPE.sub(lambda dtype: respelt(dtype[0]), params)


class ValidatorMismatch(InputError):
    """A tuning result was found under other conditions than today's."""


@dataclass(frozen=True)
class TunedKernel:
    """One entry: the winner for an operator and its parameters."""

    operator: str
    params: str
    kernel: str
    milliseconds: float | None = None
    # Each entry has its own, since entries may be tuned under different versions of torch.
    validators: dict[str, str] = field(default_factory=dict)
    revision: int | None = field(default=None, compare=False)  # tells a merge which is newer
    tail: str | None = None  # the rest of TunableOp's line: a time of inf, or its BLAS log

    def __post_init__(self) -> None:
        if not (self.operator and self.kernel) or not 0 <= (self.milliseconds or 0) < 1e300:
            raise ValueError("an entry needs an operator, a kernel, and no time or one from 0 up")
        object.__setattr__(self, "params", _respelt(self.params))

    @property
    def key(self) -> str:
        return f"{self.operator}({self.params})"

    def kernel_among(self, names: Collection[str]) -> str | None:
        """The name that matches its kernel. Letter case is ignored if that is unambiguous."""
        if self.kernel in names:
            return self.kernel
        alike = [name for name in names if name.lower() == self.kernel.strip().lower()]
        return alike[0] if len(alike) == 1 else None

    def check(self, validators: Mapping[str, str], allow: Collection[str] = ()) -> None:
        for name in sorted((self.validators.keys() | validators.keys()) - set(allow)):
            stored = self.validators.get(name)
            current = validators.get(name)
            if stored != current:
                raise ValidatorMismatch(
                    f"{self.key} was tuned with {name}={stored}, and here {name}={current}. "
                    f"Tune it again, or allow the difference with allow=[{name!r}]"
                )


_REMEDY = "Restore the file from git, or delete it and tune again with --devperf-update"
TUNING = EntryFormat("tuning", TunedKernel, version=1, remedy=_REMEDY, key_of=lambda _, e: e.key)


def table_path(baselines: Path, device_class: str) -> Path:
    return baselines / "tuning" / f"{safe_name(device_class)}.json"


def put_winner(stored: dict[str, TunedKernel], winner: TunedKernel, recorded: float) -> None:
    """Store it under a new revision, unless the same is stored already."""
    old = stored.get(winner.key)
    if old is None:
        stored[winner.key] = replace(winner, revision=winner.revision or int(recorded))
    elif old != winner:
        stored[winner.key] = replace(winner, revision=next_revision(old.revision, recorded))


class TuningTable:
    """A thread-safe table of winners. `validators` are given to the entries that are added."""

    def __init__(self, validators: Mapping[str, str] | None = None) -> None:
        self.validators = dict(validators or {})
        self._entries: dict[tuple[str, str], TunedKernel] = {}
        self._spellings: dict[str, str] = {}  # of the file's operators, by their lower case
        self._changed: dict[str, TunedKernel | None] = {}  # since it was loaded or saved
        self._lock = threading.RLock()

    @classmethod
    def load(cls, path: AnyPath, validators: Mapping[str, str] | None = None) -> "TuningTable":
        """A file that doesn't exist is an empty table."""
        table = cls(validators)
        table._entries = {(e.operator, e.params): e for e in TUNING.read(Path(path)).values()}
        table._spellings = {operator.lower(): operator for operator, _ in table._entries}
        return table

    def save(self, path: AnyPath) -> None:
        """Write this table's changes into the file as it is now, keeping other processes' too."""

        def edit(stored: dict[str, TunedKernel]) -> None:
            if not stored:
                stored.update({entry.key: entry for entry in self})
            for key, changed in self._changed.items():
                if changed is None:
                    stored.pop(key, None)
                else:
                    put_winner(stored, changed, time.time())

        with self._lock:
            TUNING.change(Path(path), edit)
            self._changed.clear()

    def lookup(self, operator: str, params: str) -> TunedKernel | None:
        return self._entries.get(self._place(operator, params))

    def _place(self, operator: str, params: str) -> tuple[str, str]:
        if (operator, params) in self._entries:
            return operator, params
        exact = (operator, _respelt(params))
        spelling = self._spellings.get(operator.lower())
        return exact if exact in self._entries or not spelling else (spelling, exact[1])

    def add(
        self,
        operator: str,
        params: str,
        kernel: str,
        milliseconds: float | None = None,
        tail: str | None = None,
    ) -> None:
        """Add an entry, replacing any with the same operator and parameters."""
        validators = dict(self.validators)
        self._put(TunedKernel(operator, params, kernel, milliseconds, validators, tail=tail))

    def delete(self, operator: str, params: str) -> None:
        with self._lock:
            entry = self._entries.pop(self._place(operator, params), None)
            if entry:
                self._changed[entry.key] = None

    def merge(self, other: "TuningTable") -> None:
        """Take the entries that this table lacks. None is overwritten."""
        entries = list(other)
        with self._lock:
            for entry in entries:
                if (entry.operator, entry.params) not in self._entries:
                    self._put(entry)

    def _put(self, entry: TunedKernel) -> None:
        with self._lock:
            self._entries[entry.operator, entry.params] = entry
            self._changed[entry.key] = entry

    def __iter__(self) -> Iterator[TunedKernel]:
        with self._lock:
            return iter(list(self._entries.values()))

    def __len__(self) -> int:
        return len(self._entries)
