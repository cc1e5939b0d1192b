"""The summary at the end of a run: the worst first, and the next command to type."""

from collections.abc import Iterator, Sequence

from ..records.result import Result
from ..records.run import Run
from . import kernel_table, news, overview
from .advice import next_steps
from .leading import Columns
from .lines import LEADING, WIDTH, fitted

Line = tuple[str, str]  # its text, and a colour or nothing

_MOST_ROWS = 20  # about a screen
_LONGEST_KERNEL = 60  # which leaves room for its metrics
_VERDICT_WIDTH = len("inconclusive ")
_COLOURS = {"error": "red", "regressed": "red", "inconclusive": "yellow", "improved": "green"}


def summary(run: Run, everything: bool = False, in_ci: bool = False) -> Iterator[Line]:
    ranked = [result for result in run.worst_first() if everything or not news.is_quiet(result)]
    shown = ranked if everything else ranked[:_MOST_ROWS]
    if shown:
        yield from _cases(shown, everything)
    if len(shown) < len(ranked):
        yield f"... and {len(ranked) - len(shown):,} more; -v lists them all", ""
    yield from _kernels(run, everything)
    yield overview.tally(run), "bold"
    for remark in overview.remarks(run, everything):
        yield from ((text, "yellow") for text in fitted(remark))
    for step in next_steps(run, elsewhere=in_ci):
        yield from ((text, "") for text in step.lines())


def _cases(results: list[Result], everything: bool) -> Iterator[Line]:
    columns = Columns(results)
    heading, *figures = _aligned([columns.titles, *map(columns.cells, results)])
    names = [f"{result.verdict:<{_VERDICT_WIDTH}}{result.id}" for result in results]
    room = min(max(map(len, names)), WIDTH - len(heading))
    yield (f"{'verdict':<{_VERDICT_WIDTH}}case".ljust(room) + heading).rstrip(), "bold"
    for result, name, own in zip(results, names, figures, strict=True):
        yield from ((line, _colour(result)) for line in _row(name, own, room))
        for text in _said(result, everything):
            yield from ((line, "") for line in fitted(text, indent=4))


def _colour(result: Result) -> str:
    if result.lacks_a_verdict or result.not_recorded:
        return "red"
    return "yellow" if news.is_accepted_drop(result) else _COLOURS.get(result.verdict, "")


def _said(result: Result, everything: bool) -> Iterator[str]:
    """A failed test has its whole reason further up."""
    yield from news.reason_lines(result)[: None if everything else LEADING]
    if result.not_recorded or result.accepted or news.is_accepted_drop(result):
        yield news.fate(result)
    yield from news.details(result, everything)


def _kernels(run: Run, everything: bool) -> Iterator[Line]:
    rows = kernel_table.rows(run, with_inductors=everything)  # a model has dozens of those
    if not rows:
        return
    shown = rows if everything else rows[:_MOST_ROWS]
    names = [f"{kernel} on {target}" for kernel, target, *_ in shown]
    heading, *figures = _aligned([row[2:-1] for row in (kernel_table.COLUMNS, *shown)])
    room = min(max(map(len, names)), _LONGEST_KERNEL)
    yield "kernel".ljust(room) + heading, "bold"
    for name, own, row in zip(names, figures, shown, strict=True):
        yield from ((line, "") for line in _row(name, own, room))
        if row[-1]:
            yield from ((line, "") for line in fitted(row[-1], indent=4))
    if len(shown) < len(rows):
        yield f"... and {len(rows) - len(shown):,} more; -v lists them all", ""


def _row(name: str, figures: str, room: int) -> list[str]:
    """A name that is too long for its column gets a line of its own."""
    if len(name) <= room:
        return [name.ljust(room) + figures]
    pieces = [name[start : start + WIDTH] for start in range(0, len(name), WIDTH)]
    return [*pieces, " " * room + figures]


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return ["".join(map(str.rjust, row, widths)) for row in rows]
