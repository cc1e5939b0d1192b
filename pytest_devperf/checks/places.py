"""What the checks of exact counts share: naming the places that have become more."""

from ..records.observation import Figures, Observation
from ..units import listed


def new_places(before: Figures, now: Observation, prefix: str = "") -> str:
    """Such as `aten::item at norm.py:12 ×2`."""
    grown = {
        remark: now.figures[key] - before.get(key, 0)
        for key, remark in now.remarks.items()
        if key.startswith(prefix) and now.figures.get(key, 0) > before.get(key, 0)
    }
    names = [f"{remark} ×{count:g}" if count > 1 else remark for remark, count in grown.items()]
    return listed(names)
