"""Joining the entries of files that have gone separate ways."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


def merged(
    base: Mapping[str, T], sides: Sequence[Mapping[str, T]], deletions: bool
) -> tuple[dict[str, T], list[str]]:
    """Every side's changes to the base, and the keys that two changed differently.

    There the earlier side's entry stays. An entry that one side changed outlives its deletion.
    """
    entries, contested = {}, []
    for key in {*base, *(key for side in sides for key in side)}:
        changes = [side[key] for side in sides if key in side and side[key] != base.get(key)]
        if changes:
            entries[key] = changes[0]
            contested += [key] * any(change != changes[0] for change in changes)
        elif not deletions or all(key in side for side in sides):
            entries[key] = base[key]
    return entries, sorted(contested)
