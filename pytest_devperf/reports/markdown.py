"""A summary for a pull request's comment or a job's page: the worst first, and never too long."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ..records.result import Result
from ..records.run import Run
from ..units import MOST_LISTED, counted
from . import kernel_table, news, overview
from .advice import NextStep, next_steps
from .leading import Columns, further_metrics
from .lines import LEADING

# GitHub takes 65,536 characters in a comment. These budgets, in bytes, add up to less.
_ATTENTION_BYTES = 32_000
_OTHER_BYTES = 14_000
_KERNEL_BYTES = 6_000
_REMARK_BYTES = 5_000
_COMMAND_BYTES = 4_000
_LONGEST_TEXT = 400
_MARKS = {"error": "❌", "regressed": "❌", "inconclusive": "❔", "new": "🆕", "improved": "🚀"}


def render(runs: Sequence[Run]) -> Iterator[str]:
    return (f"{line}\n" for line in _lines(runs[-1]))


def _lines(run: Run) -> Iterator[str]:
    yield f"### devperf: {overview.headline(run)}\n"
    yield f"{overview.tally(run)}. {_text(overview.setting(run))}\n"
    ranked = run.worst_first()
    yield from _some([_block(result) for result in ranked if _has_news(result)], _ATTENTION_BYTES)
    steps = next_steps(run, here=False, elsewhere=True)
    yield from _within(map(_paragraph, steps), _COMMAND_BYTES)
    others = [result for result in ranked if not _has_news(result)]
    if others:
        columns = Columns(others)
        rows = [_row(result, columns) for result in others]
        titles = "verdict", "case", *columns.titles
        yield from _table(counted(len(others), "other case"), titles, rows, _OTHER_BYTES)
    kernels = [list(map(_text, row)) for row in kernel_table.rows(run)]
    if kernels:
        yield from _table("Kernels by target", kernel_table.COLUMNS, kernels, _KERNEL_BYTES)
    remarks = (f"- {_text(text.strip())}" for text in overview.remarks(run))
    yield from _within(remarks, _REMARK_BYTES)


def _has_news(result: Result) -> bool:
    if result.verdict == "new":  # there may be hundreds, with nothing to read
        return result.lacks_a_verdict or bool(result.not_recorded)
    return result.verdict in _MARKS or result.lacks_a_verdict


def _block(result: Result) -> str:
    """No table, since a reason in a cell would be off the screen."""
    columns = Columns([result])
    figures = [" ".join(each) for each in zip(columns.titles, columns.cells(result), strict=True)]
    reason = news.reason_lines(result) or [result.reason]
    said = filter(None, [*reason[:LEADING], news.fate(result), *further_metrics(result)])
    lines = [f"**{_verdict(result)}** {_code(_shortened(result.id))}\n"]
    lines += (f"- {_text(text)}" for text in said)
    rest = [
        *filter(str.strip, reason[LEADING : LEADING + MOST_LISTED]),
        *news.memory_lines(result, False),
    ]
    if rest:
        lines.append(f"\n<details><summary>{_text(', '.join(figures) or 'More')}</summary>\n")
        lines += (f"- {_text(text.strip())}" for text in rest)
        lines.append("\n</details>")
    elif figures:
        lines.append(f"- {_text(', '.join(figures))}")
    return "\n".join(lines) + "\n"


def _verdict(result: Result) -> str:
    mark = _MARKS.get(result.verdict, "")
    if result.lacks_a_verdict:
        mark = _MARKS["error"]
    elif result.accepted or news.is_accepted_drop(result):
        mark = "📝"
    return f"{mark} {result.verdict}".strip()


def _row(result: Result, columns: Columns) -> list[str]:
    said = *news.reason_lines(result)[:LEADING], news.fate(result), *further_metrics(result)
    case = "<br>".join([_code(_shortened(result.id)), *map(_text, filter(None, said))])
    return [_verdict(result), case, *columns.cells(result)]


def _table(title: str, titles: Sequence[str], rows: list[list[str]], room: int) -> Iterator[str]:
    yield f"<details><summary>{title}</summary>\n"
    yield f"| {' | '.join(titles)} |"
    yield "|---|---|" + "--:|" * (len(titles) - 2)
    yield from _some([f"| {' | '.join(row)} |" for row in rows], room)
    yield "\n</details>\n"


def _some(parts: list[str], room: int) -> Iterator[str]:
    shown = list(_within(parts, room))
    yield from shown
    if len(shown) < len(parts):
        yield f"\n... and {len(parts) - len(shown):,} more, which the HTML report lists.\n"


def _paragraph(step: NextStep) -> str:
    """Not as a block of code, which wouldn't wrap."""
    typed = "<br>".join(map(_code, step.typed))
    return f"{step.aim}:<br>{typed}\n" if typed else f"{step.aim}\n"


def _within(lines: Iterable[str], room: int) -> Iterator[str]:
    """The first lines, as far as they fit into so many bytes."""
    for line in lines:
        room = room - len(line.encode(errors="backslashreplace")) - 1
        if room < 0:
            return
        yield line


def _shortened(text: str) -> str:
    line = " ".join(text.splitlines())
    if len(line) <= _LONGEST_TEXT:
        return line
    return f"{line[:_LONGEST_TEXT].rsplit(maxsplit=1)[0]} …"


def _text(text: str) -> str:
    # GitHub links @names, #numbers and addresses even if escaped; a zero-width space stops it.
    unlinked = re.sub(r"([@#](?=\w)|:(?=//)|www(?=\.))", "\\1\u200b", _shortened(text))
    return _entities(unlinked)


def _code(text: str) -> str:
    plain = not re.search(r"[`|<>\r\n]", text)
    return f"`{text}`" if plain else f"<code>{_entities(text)}</code>"


def _entities(text: str) -> str:
    markup = r"[&<>|`*\[\]\\~$\r\n]|(?<![^\W_])_|_(?![^\W_])|^[-+#]"
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", text)
