"""Joining several versions of a file of entries, so that no change is lost."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from ..baseline import Baseline
from .tuning_table import TunedKernel

Entry = TypeVar("Entry", Baseline, TunedKernel)


def three_way(
    base: Mapping[str, Entry], sides: Sequence[Mapping[str, Entry]]
) -> tuple[dict[str, Entry], list[str]]:
    """The merged entries, and the keys that two sides changed differently.

    In such a conflict the earlier side wins. A change also wins over another side's deletion.
    """
    entries = {}
    conflicts = []
    for key in sorted(set(base).union(*sides)):
        changes = [side[key] for side in sides if key in side and side[key] != base.get(key)]
        if changes:
            entries[key] = changes[0]
        elif all(key in side for side in sides):
            entries[key] = base[key]
        if any(change != changes[0] for change in changes):
            conflicts.append(key)
    return entries, conflicts


def by_revision(
    output: Mapping[str, Entry], shards: Sequence[Mapping[str, Entry]], output_is_a_shard: bool
) -> tuple[dict[str, Entry], list[str]]:
    """The output with the shards' changes, and the keys that were changed in two ways.

    A shard's entry is a change unless its revision is older than the output's. So a second merge
    of the same shards changes nothing. In a conflict the earlier shard wins.
    """
    entries = dict(output)
    conflicts = []
    for key in sorted(set().union(*shards)):
        versions = [shard[key] for shard in shards if key in shard]
        changes = _changes(output.get(key), versions, knows_origin=bool(output))
        if not changes:
            continue
        if output_is_a_shard and key in output and _revision(output[key]) >= _latest(changes):
            conflicts.append(key)  # nothing tells which of the two is the older
            continue
        if any(change != changes[0] for change in changes):
            conflicts.append(key)
        entries[key] = _ahead_of(changes[0], versions)
    return entries, conflicts


def _changes(current: Entry | None, versions: list[Entry], knows_origin: bool) -> list[Entry]:
    if current is not None:
        others = [version for version in versions if version != current]
        return [version for version in others if _revision(version) >= _revision(current)]
    if knows_origin:
        return versions  # each shard has added it
    return [version for version in versions if _revision(version) == _latest(versions)]


def _ahead_of(winner: Entry, versions: list[Entry]) -> Entry:
    """The winner, with a revision that keeps the others from replacing it in a later merge."""
    others = [version for version in versions if version != winner]
    if others and _latest(others) >= _revision(winner):
        return replace(winner, revision=_latest(others) + 1)
    return winner


def _revision(entry: Entry) -> int:
    return entry.revision or 0


def _latest(versions: list[Entry]) -> int:
    return max(map(_revision, versions))
