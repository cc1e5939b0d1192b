"""Reading the flat metrics of earlier releases, whose keys also named call sites and kernels."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

from .metrics import (
    CommMetrics,
    CompileMetrics,
    KernelMetrics,
    LeakMetrics,
    MeanMetrics,
    MemoryMetrics,
    ThreadMetrics,
    WorkMetrics,
)

Document = dict[str, Any]

_NEXT = "next: "
_BY_DTYPE = "flops in "
_CALLS = "calls @"
# The fields that the remarks on some keys have become.
_EXPLANATIONS = {
    "mean": {"ratio": "cause", "reach": "reach"},
    "leak": {"bytes": "where"},
    "threads": {"count": "setter"},
    "speedup": {"reference": "reference"},
}


def migrated_checks(checks: Any) -> Any:
    """For a baseline. What isn't valid is left for the decoder to report."""
    if not isinstance(checks, dict):
        return checks
    return {name: _migrated(name, own, {}) for name, own in checks.items()}


def migrated_observations(observations: Any) -> Any:
    """For one process in a run record."""
    if not isinstance(observations, dict) or "metrics" in observations:
        return observations
    if not all(isinstance(own, dict) for own in observations.values()):
        return observations
    migrated: Document = {"metrics": {}, "obstacles": {}, "varying": []}
    for check, own in observations.items():
        remarks = own.get("remarks") if isinstance(own.get("remarks"), dict) else {}
        if own.get("figures"):
            migrated["metrics"][check] = _migrated(check, own["figures"], remarks)
        if "obstacle" in remarks:
            migrated["obstacles"][check] = remarks["obstacle"]
        if own.get("varies"):
            migrated["varying"].append(check)
    return migrated


def _migrated(check: str, flat: Any, remarks: Document) -> Any:
    is_flat = isinstance(flat, dict) and all(type(each) in (int, float) for each in flat.values())
    if not is_flat:
        return flat
    name = check.strip().lower()
    explanations = _EXPLANATIONS.get(name, {})
    explained = {field: remarks[key] for key, field in explanations.items() if key in remarks}
    convert = _CONVERTERS.get(name)
    return (convert(flat, remarks) if convert else flat) | explained


def _plain(flat: Document, kind: type) -> Document:
    """The keys that are no sentences or sites, without those that nothing reads any more."""
    known = {each.name for each in dataclasses.fields(kind)}
    unused = {"spread", "other_tests", "code"} - known
    return {key: n for key, n in flat.items() if re.fullmatch(r"\w+", key) and key not in unused}


def _sites(flat: Document, remarks: Document, prefix: str = "@") -> list[Document]:
    sites = []
    for key, amount in flat.items():
        parts = key.removeprefix(prefix).split("|")
        if key.startswith(prefix) and len(parts) == 4:
            site = dict(zip(("line_id", "operator", "module", "detail"), parts, strict=True))
            line = remarks.get("@" + key.removeprefix(prefix), "")
            sites.append(site | {"amount": amount, "line": line})
    return sites


def _occurrences(flat: Document, remarks: Document) -> Iterator[Document]:
    for key, count in flat.items():
        kind, colon, source = key.partition(": ")
        if colon:
            description = remarks.get(key, "")
            yield {"kind": kind, "source": source, "count": count, "description": description}


def _under(prefix: str, values: Document) -> Document:
    return {key.removeprefix(prefix): own for key, own in values.items() if key.startswith(prefix)}


def _work(flat: Document, remarks: Document) -> Document:
    work = _plain(flat, WorkMetrics)
    work["flops_by_dtype"] = _under(_BY_DTYPE, flat)
    work["sites"] = _sites(flat, remarks)
    if _under(_NEXT, flat):
        work["next_call"] = _work(_under(_NEXT, flat), _under(_NEXT, remarks))
    return work


def _comm(flat: Document, remarks: Document) -> Document:
    comm = _plain(flat, CommMetrics)
    comm["calls_by_site"] = _sites(flat, remarks, _CALLS)
    comm["bytes_by_site"] = _sites(flat, remarks)
    return comm


def _kernel(flat: Document, remarks: Document) -> Document:
    by_name: dict[str, Document] = {}
    for key, value in flat.items():
        name, _, metric = key.rpartition(": ")
        if not name:
            continue
        code = by_name.setdefault(name, {"name": name, "features": []})
        access = re.fullmatch(r"(load|store) (\d+)", metric)
        if metric == "code":
            code["digest"] = f"{int(value):x}"
        elif metric in ("registers", "spill_bytes", "shared_bytes"):
            code[metric] = value
        elif access:
            code["features"].append({"feature": access[1], "bits": int(access[2]), "count": value})
        else:
            code["features"].append({"feature": metric, "count": value})
    return _plain(flat, KernelMetrics) | {"machine_code": list(by_name.values())}


def _with_occurrences(flat: Document, remarks: Document) -> Document:
    return _plain(flat, CompileMetrics) | {"sites": list(_occurrences(flat, remarks))}


_CONVERTERS: dict[str, Callable[[Document, Document], Document]] = {
    "work": _work,
    "comm": _comm,
    "kernel": _kernel,
    "compile": _with_occurrences,
    "syncs": _with_occurrences,
    "memory": lambda flat, remarks: _plain(flat, MemoryMetrics) | {"sites": _sites(flat, remarks)},
    "mean": lambda flat, remarks: _plain(flat, MeanMetrics),
    "leak": lambda flat, remarks: _plain(flat, LeakMetrics),
    "threads": lambda flat, remarks: _plain(flat, ThreadMetrics),
}
