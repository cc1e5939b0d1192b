"""What the checks of exact counts share: naming the places that have become more."""

from ...records.observation import Figures, Observation

_MOST_NAMED = 4


def new_places(before: Figures, now: Observation, prefix: str = "") -> str:
    """Such as `aten::item at norm.py:12 ×2`."""
    grown = {
        remark: now.figures[key] - before.get(key, 0)
        for key, remark in now.remarks.items()
        if key.startswith(prefix) and now.figures.get(key, 0) > before.get(key, 0)
    }
    names = [remark + f" ×{count:g}" * (count > 1) for remark, count in grown.items()]
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {rest} others" * (rest > 0)
