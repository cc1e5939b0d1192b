"""Where a failed case's extra time went: as a ranking, and as a tree of its modules."""

from collections.abc import Iterator
from typing import Any

from ..records.breakdown import module_shares, unpacked
from ..records.result import Result
from ..stats.attribution import Blame
from ..units import significant
from ..verdicts.reasons.call_sites import module_in_words
from ..verdicts.reasons.causes import blames_for

_LEAST_SHOWN = 0.005  # of the call's time
_Node = dict[str, Any]


def _blames(result: Result) -> list[Blame]:
    now = result.measurement
    before = result.baseline_seconds
    slower = any(finding.check == "time" for finding in result.failures)
    if not (slower and now and now.breakdown and before and result.baseline):
        return []
    return blames_for(result.baseline, now, now.seconds / before)


def ranking(result: Result) -> Iterator[str]:
    located = result.measurement.breakdown if result.measurement else None
    found = _blames(result)
    if found:
        yield "where the extra time went:"
    elif located and result.baseline and not (result.baseline.shares or result.other_side):
        yield "its baseline doesn't say where its time went; the next update adds that"
    for blame in found:
        if blame.module:
            yield f"{blame.share:6.0%}  {module_in_words(blame.module)}"
        for place in blame.places:
            indent = "  " if blame.module else ""
            yield f"{indent}{place.share:6.0%}  {place.what}"
            if place.line:
                yield f"{indent}{'':8}  {place.line}: {place.text}"


def tree(result: Result) -> _Node | None:
    """Each module's microseconds before and now, with its children and its own places."""
    now = result.measurement
    before = result.baseline_seconds
    shares = result.baseline.shares if result.baseline else None
    if not (result.failures and now and now.breakdown and before and shares):
        return None
    root: _Node = {"name": result.operator, "before": 0, "now": 0, "children": {}}

    def add(names: list[str], side: str, microseconds: float) -> None:
        node = root
        node[side] += microseconds
        for name in names:
            empty = {"name": name, "before": 0, "now": 0, "children": {}}
            node = node["children"].setdefault(name, empty)
            node[side] += microseconds

    sides = (
        ("before", unpacked(shares.modules), before),
        ("now", module_shares(now.breakdown), now.seconds),
    )
    for side, modules, seconds in sides:
        for path, share in modules.items():
            add(path.split(".") if path else [], side, share * seconds * 1e6)
    for place in (each for each in now.breakdown if each.share >= _LEAST_SHOWN):
        node = root
        for name in place.module.split("."):
            node = node["children"].get(name, node)
        leaf = {"name": f"{place.what} {place.line}", "now": place.share * now.seconds * 1e6}
        node["children"][leaf["name"]] = leaf | {"children": {}}
    return _listed(root)


def _listed(node: _Node) -> _Node:
    """The children that gained most come first, and then the places."""
    order = sorted(
        node["children"].values(),
        key=lambda child: ("before" not in child, child.get("before", 0) - child["now"]),
    )
    times: _Node = {side: significant(node[side], 3) for side in ("before", "now") if side in node}
    return {"name": node["name"], **times, "children": list(map(_listed, order))}
