"""Bringing what earlier releases stored up to date, as it is loaded.

The samples in tests/formats show each of their files.
"""

import re
from typing import Any

from .codec import decode, lower_keys
from .measurement import Trace

Document = dict[str, Any]

_METHOD = "devperf method"  # a key of `software`, which nothing reads any more
_STATED_CRITERION = r"(?:beyond|below) (memory_tolerance|min_utilization)=(\d+(?:\.\d+)?)"


def migrated_baseline(entry: Any) -> Any:
    """What isn't valid is left for the decoder to report."""
    if not isinstance(entry, dict):
        return entry
    entry = _without_method(lower_keys(entry))
    if entry.get("trace") and "checks" not in entry and "revision" not in entry:
        # The first release kept the peak only in the trace.
        peak = decode(Trace, entry["trace"], "trace").peak_bytes
        entry["checks"] = {"memory": {"peak_bytes": peak}}
    return entry


def migrated_case(case: Document, place: str) -> Document:
    case = dict(case)
    case.pop("renamed_from", None)
    case.pop("outgrown", None)  # it follows from the findings
    if isinstance(case.get("baseline"), dict):
        case["baseline"] = _without_method(case["baseline"])
    for side in ("measurement", "other_side"):
        if isinstance(case.get(side), dict) and isinstance(case[side].get("description"), dict):
            description = _without_method(case[side]["description"])
            description.pop("retimed", None)
            case[side] = case[side] | {"description": description}
    if "findings" not in case:
        case |= findings_from_conclusions(case, place)
    return case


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
