"""Bringing what earlier releases stored up to date, as it is loaded.

The samples in tests/formats show each of their files.
"""

import re
from typing import Any

from .codec import decode, lower_keys
from .measurement import CallSummary
from .metrics_migration import migrated_checks, migrated_observations

Document = dict[str, Any]

_METHOD = "devperf method"  # a key of `software`, which nothing reads any more
_FLAGS = {"has_changed": "news", "left_out": "left out", "faults": "cannot run"}
_STATED_CRITERION = r"(?:beyond|below) (memory_tolerance|min_utilization)=(\d+(?:\.\d+)?)"


def migrated_baseline(entry: Any) -> Any:
    """What isn't valid is left for the decoder to report."""
    if not isinstance(entry, dict):
        return entry
    entry = _without_method(lower_keys(entry))
    if entry.get("trace") and "checks" not in entry and "revision" not in entry:
        # The first release kept the peak only in the trace.
        peak = decode(CallSummary, entry["trace"], "trace").peak_bytes
        entry["checks"] = {"memory": {"peak_bytes": peak}}
    return _with_typed_metrics(entry)


def _with_typed_metrics(entry: Document) -> Document:
    return entry | {"checks": migrated_checks(entry["checks"])} if "checks" in entry else entry


def migrated_case(case: Document, place: str) -> Document:
    case = dict(case)
    case.pop("renamed_from", None)
    case.pop("outgrown", None)  # it follows from the findings
    if isinstance(case.get("baseline"), dict):
        case["baseline"] = _with_typed_metrics(_without_method(case["baseline"]))
    for side in ("measurement", "other_side"):
        if isinstance(case.get(side), dict) and isinstance(case[side].get("description"), dict):
            case[side] = _migrated_measurement(case[side])
    if isinstance(case.get("findings"), list):
        case["findings"] = list(map(_migrated_finding, case["findings"]))
    if "findings" not in case:
        case |= findings_from_conclusions(case, place)
    return case


def _migrated_measurement(measurement: Document) -> Document:
    description = _without_method(measurement["description"])
    description.pop("retimed", None)
    if "observations" in description:
        description["observations"] = migrated_observations(description["observations"])
    migrated = measurement | {"description": description}
    if isinstance(measurement.get("further"), list):
        migrated["further"] = list(map(migrated_observations, measurement["further"]))
    return migrated


def _migrated_finding(finding: Any) -> Any:
    """Its kind was once a flag among its figures."""
    figures = finding.get("figures") if isinstance(finding, dict) else None
    if not isinstance(figures, dict) or "kind" in finding:
        return finding
    kind = next((kind for flag, kind in _FLAGS.items() if flag in figures), None)
    if "capacity_bytes" in figures:
        kind = "cannot run"
    numbers = {name: value for name, value in figures.items() if name not in _FLAGS}
    return finding | {"figures": numbers, "kind": kind}


def findings_from_conclusions(case: Document, place: str) -> Document:
    """For a case from before there were findings, or one whose verdict a hook has changed."""
    names = "change_pct", "detectable_pct"
    present = {name: case[name] for name in names if case.get(name) is not None}
    figures = decode(dict[str, float], present, place)
    if "change_pct" in figures:  # it is rounded, so a gross drop can read -100
        figures["time_ratio"] = 100 / max(100 + figures["change_pct"], 0.005)
    finding = {"check": "time", "verdict": case.get("verdict"), "reason": case.get("reason")}
    criteria = None
    if case.get("tolerance_pct") is not None:
        # Such a case has its other criteria only in the reason of their failure.
        stated = re.findall(_STATED_CRITERION, str(case.get("reason")))
        criteria = {f"{name}_pct": float(number) for name, number in stated}
        criteria["tolerance_pct"] = case["tolerance_pct"]
    return {"findings": [finding | {"figures": figures}], "criteria": criteria}


def _without_method(holder: Document) -> Document:
    software = holder.get("software")
    if not isinstance(software, dict):
        return dict(holder)
    return holder | {"software": {k: v for k, v in software.items() if k != _METHOD}}
