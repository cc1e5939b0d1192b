"""Stored baselines: one file for each device class."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from ...records.baseline import Baseline
from ...records.dtypes import respelt
from ...records.files.entry_file import EntryFormat, LoadedEntries, next_revision
from ...records.files.writing import safe_name
from ...records.migrations import migrated_baseline
from ...records.origin import TARGET_PREFIX
from ...records.result import Result
from ...units import format_count, format_seconds, format_size

WORKLOAD_PREFIX = "workload::"
_WORKLOAD_KEY = re.compile(rf"({WORKLOAD_PREFIX}[^[]+\[)([^]-]+)", re.IGNORECASE)


def canonical_key(key: str) -> str:
    """A baseline's key, with a workload's operator and dtype in one spelling."""
    start = _WORKLOAD_KEY.match(key)
    if start:
        return start[1].lower() + respelt(start[2]) + key[start.end() :]
    return key


def possible_tests(key: str) -> Iterator[tuple[str, str | None]]:
    """Each way to read a key as a test and a case's name, since both may contain `::`."""
    parts = key.split("::")
    for end in range(2, len(parts) + 1):
        yield "::".join(parts[:end]), "::".join(parts[end:]) or None


def _summary(entry: Baseline) -> str:
    """What a reviewer needs to see of the checks' metrics."""
    parts = []
    predicted = entry.metrics.work.predicted if entry.metrics.work else None
    if predicted:
        parts.append(f"predicted {format_seconds(predicted.time_us / 1e6)}")
    for check, name, label, shown in _SUMMARIZED:
        value = getattr(entry.metrics.by_check.get(check), name, None)
        if value and not (predicted and name == "cost_us"):
            parts.append(label.format(shown(value)))
    return ", ".join(parts)


_SUMMARIZED: tuple[tuple[str, str, str, Callable[[float], str]], ...] = (
    ("work", "cost_us", "cost {}", lambda us: format_seconds(us / 1e6)),
    ("work", "operators", "operators {}", format_count),
    ("work", "flops", "FLOPs {}", format_count),
    ("work", "bytes", "moves {}", format_size),
    ("memory", "peak_bytes", "peak {}", format_size),
    ("memory", "total_bytes", "total memory {}", format_size),
    ("leak", "bytes", "leaks {}", format_size),
    ("syncs", "count", "syncs {}", format_count),
    ("comm", "calls", "collectives {}", format_count),
    ("comm", "bytes", "sends {}", format_size),
    ("compile", "breaks", "graph breaks {}", format_count),
    ("kernel", "kernels", "Triton kernels {}", format_count),
)
_REMEDY = "Restore the file from git, or delete it and record again with --devperf-update"
BASELINES = EntryFormat(
    "baselines",
    Baseline,
    version=3,
    remedy=_REMEDY,
    key_of=lambda key, entry: canonical_key(key),
    migrate=migrated_baseline,
    readable=("signature", "latency_us", "spread_pct", "utilization_pct"),
    summary=_summary,
)


class BaselineStore:
    """A baselines folder. Each file is read once, and written atomically under a lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._loaded: dict[str, LoadedEntries[Baseline]] = {}

    def path(self, device_class: str) -> Path:
        return self.folder / f"{safe_name(device_class)}.json"

    def entries(self, device_class: str) -> Mapping[str, Baseline]:
        """The class's entries, as they were when they were first asked for."""
        if device_class not in self._loaded:
            self._loaded[device_class] = BASELINES.snapshot(self.path(device_class))
        return self._loaded[device_class].entries

    def sharing(self, result: Result) -> Result:
        """Replace the result's copy of its baseline with ours, to save memory in large runs."""
        loaded = self._loaded.get(result.origin.device_class)
        entry = loaded.entries.get(result.origin.key) if loaded else None
        if entry and entry == result.baseline:
            return dataclasses.replace(result, baseline=entry)
        return result

    def classes(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def classes_of(self, model: str) -> list[str]:
        """Those of real GPUs of this model, such as `NVIDIA H200`."""
        prefix = re.sub(r"[^a-z0-9_.]+", "-", f"cuda {model} ".lower())
        return [name for name in self.classes() if name.startswith(prefix)]

    def has_accelerators(self) -> bool:
        """Whether any baseline is for another device or target than the CPU."""
        names = (name.removeprefix(TARGET_PREFIX) for name in self.classes())
        return any(name.partition("-")[0] != "cpu" for name in names)

    def update(
        self,
        device_class: str,
        entries: Mapping[str, Baseline],
        dropped: Iterable[str] = (),
        recorded: float = 0.0,
    ) -> None:
        """`recorded` is when the entries were measured, in seconds since 1970."""

        def edit(stored: dict[str, Baseline]) -> None:
            for key in dropped:
                stored.pop(key, None)
            for key, entry in entries.items():
                old = stored.get(key)
                if entry != old:
                    revision = next_revision(old.revision if old else None, recorded)
                    stored[key] = dataclasses.replace(entry, revision=revision)

        BASELINES.change(self.path(device_class), edit, self._loaded.get(device_class))


_MEMORY = re.compile(r"-(\d+)gib(?=-|$)")
_SAME_MEMORY = 1.125  # a driver's share and ECC take up to an eighth; another size has a third more


def stored_class(folder: Path, name: str) -> str:
    """One model reports 39 or 40 GiB, by its driver, so it gets the nearest size's files."""
    own = _MEMORY.search(name)
    if not own:
        return name
    size = int(own[1])
    alike = {}
    for path in sorted([*folder.glob("*.json"), *folder.glob("tuning/*.json")]):
        other = _MEMORY.search(path.stem)
        if other and _MEMORY.sub("", path.stem) == _MEMORY.sub("", name):
            sizes = size, int(other[1])
            alike[path.stem] = max(sizes) / max(min(sizes), 1)
    nearest = min(alike, key=alike.__getitem__, default=None)
    return nearest if nearest and alike[nearest] <= _SAME_MEMORY else name
