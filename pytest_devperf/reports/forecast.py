"""What `devperf predict` prints: one screen that compares the targets."""

import collections
from collections.abc import Iterator, Sequence

from ..records.result import Result
from ..units import GIB, MOST_BLAMED, format_seconds, format_size, shortened
from .leading import BOUNDS
from .lines import fitted

_TITLES = "target", "step", "bound by", "MFU", "bandwidth", "memory", "fits"
_LONGEST_NAME = 56  # Inductor names a kernel after all that it has fused


def forecast_lines(subject: str, results: Sequence[Result]) -> Iterator[str]:
    predicted = [result for result in results if result.predicted]
    if predicted:
        yield f"{subject}: predicted, and not measured"
        yield from ("", *_table([_TITLES, *map(_cells, predicted)]), "")
        yield from _details(predicted[0])
    said = [f"{_name(each)}: {each.reason}" for each in results if _has_a_problem(each)]
    said += dict.fromkeys(note for result in predicted for note in result.notes)
    for text in said:
        yield from fitted(text)


def _has_a_problem(result: Result) -> bool:
    """The table tells of one that doesn't fit."""
    return not result.predicted or result.verdict == "inconclusive"


def _name(result: Result) -> str:
    return " ".join(filter(None, [result.origin.target, result.origin.name]))


def _cells(result: Result) -> tuple[str, ...]:
    predicted = result.predicted
    assert predicted
    assert result.measurement
    use = result.measurement.description.memory
    capacity = (use.capacity_bytes if use else 0) or 0
    return (
        _name(result),
        format_seconds(predicted.time_us / 1e6),
        BOUNDS[predicted.bound],
        f"{predicted.mfu_pct:.0f}%",
        f"{predicted.bandwidth_utilization_pct:.0f}%",
        f"{predicted.reserved_bytes / GIB:.1f} of {capacity / GIB:.1f} GiB",
        "yes" if predicted.reserved_bytes <= capacity else "no",
    )


def _table(rows: list[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _details(result: Result) -> Iterator[str]:
    """Of the first target."""
    assert result.measurement
    assert result.predicted
    [work] = result.measurement.metrics(lambda each: each.work)
    assert work.predicted
    times: dict[tuple[str, str], float] = collections.defaultdict(float)
    for site in work.predicted.sites:
        times[site.operator, site.line] += site.amount
    yield f"Where the time goes on {_name(result)}:"
    for operator, line in sorted(times, key=lambda key: -times[key])[: MOST_BLAMED + 2]:
        share = times[operator, line] / result.predicted.time_us
        yield from fitted(f"{share:4.0%}  {shortened(operator, _LONGEST_NAME)} at {line}", indent=2)
    use = result.measurement.description.memory
    assert use
    yield f"What its peak holds{f', at {use.peak_line}' if use.peak_line else ''}:"
    for kind, size in use.by_kind.items():
        yield f"  {format_size(size):>10}  {kind}"
