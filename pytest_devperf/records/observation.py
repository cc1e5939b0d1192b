"""What a process saw of a case beside its typical time, and what a baseline keeps of that."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..units import significant

Figures = dict[str, float]
OBSTACLE = "obstacle"  # the remark that says why an observation has no figures


@dataclass(frozen=True, slots=True)
class Observation:
    """One check's figures from one process."""

    figures: Figures
    # What explains a figure, such as the line of a wait. It changes too often to be stored.
    remarks: dict[str, str] = field(default_factory=dict)
    varies: bool = False  # another process may see other figures, so each one looks

    def __post_init__(self) -> None:
        require_figures(self.figures)


Observations = dict[str, Observation]  # by check


def require_figures(figures: Figures) -> None:
    for name, value in figures.items():
        if not 0 <= value < 1e18:
            raise ValueError(f"{name} must be from 0 to 1e18, not {value}")


def summary(observations: Sequence[Observation]) -> Figures:
    """Each figure's median. `spread` is the relative SD of the first figure between processes."""
    names = observations[0].figures
    columns = {name: [each.figures.get(name, 0) for each in observations] for name in names}
    figures = {name: statistics.median_high(values) for name, values in columns.items()}
    leading = next(iter(columns.values()), [])
    if len(set(leading)) > 1 and min(leading) > 0:
        figures["spread"] = significant(statistics.stdev(map(math.log, leading)), 2)
    return figures
