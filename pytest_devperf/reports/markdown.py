"""A summary for a pull request's comment or a job's page: the worst first, and never too long."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ..records.result import Result
from ..records.run import Run
from ..units import counted
from . import terminal
from .explanation import recording
from .leading import further_figures

# GitHub takes 65,536 characters in a comment. These budgets, in bytes, add up to less.
_ATTENTION_BYTES = 36_000
_OTHER_BYTES = 14_000
_REMARK_BYTES = 6_000
_COMMAND_BYTES = 4_000
_LONGEST_TEXT = 400
_MARKS = {"error": "❌", "regressed": "❌", "inconclusive": "❔", "new": "🆕", "improved": "🚀"}


def render(runs: Sequence[Run]) -> Iterator[str]:
    return (f"{line}\n" for line in _lines(runs[-1]))


def _lines(run: Run) -> Iterator[str]:
    yield f"### devperf: {terminal.headline(run)}\n"
    yield f"{terminal.tally(run)}. {_text(terminal.setting(run))}\n"
    ranked = run.worst_first()
    attention = [result for result in ranked if _needs_attention(result)]
    if attention:
        yield from _table(attention, _ATTENTION_BYTES)
    others = [result for result in ranked if not _needs_attention(result)]
    if others:
        yield f"<details><summary>{counted(len(others), 'case')} passed or skipped</summary>\n"
        yield from _table(others, _OTHER_BYTES)
        yield "</details>\n"
    remarks = (f"- {_text(text.strip())}" for text in terminal.remarks(run))
    yield from _within(remarks, _REMARK_BYTES)
    steps = (step.split(": ", 1) for step in terminal.next_steps(run))
    paragraphs = (f"\n{': '.join([aim, *map(_code, command)])}" for aim, *command in steps)
    yield from _within(paragraphs, _COMMAND_BYTES)


def _needs_attention(result: Result) -> bool:
    return result.verdict in _MARKS or result.lacks_a_verdict


def _table(results: list[Result], room: int) -> Iterator[str]:
    yield f"| verdict | case | {' | '.join(terminal.COLUMNS)} | reason |"
    yield "|---|---|---|--:|--:|--:|--:|--:|---|"
    rows = list(_within(map(_row, results), room))
    yield from rows
    if len(rows) < len(results):
        yield f"\n... and {len(results) - len(rows):,} more, which the HTML report lists."
    yield ""


def _row(result: Result) -> str:
    mark = "📝" if terminal.is_accepted_drop(result) else _MARKS.get(result.verdict, "")
    if result.lacks_a_verdict:
        mark = _MARKS["error"]
    verdict = f"{mark} {result.verdict}".strip()
    reason = result.reason if terminal.reason_is_news(result) else ""
    said: tuple[str, ...] = reason, recording(result)
    said += tuple(further_figures(result))
    reason = "; ".join(map(_text, filter(None, said)))
    cells = verdict, _code(_shortened(result.id)), *terminal.cells(result), reason
    return f"| {' | '.join(cells)} |"


def _within(lines: Iterable[str], room: int) -> Iterator[str]:
    """The first lines, as far as they fit into so many bytes."""
    for line in lines:
        room = room - len(line.encode(errors="backslashreplace")) - 1
        if room < 0:
            return
        yield line


def _shortened(text: str) -> str:
    line = " ".join(text.splitlines())
    return line if len(line) <= _LONGEST_TEXT else f"{line[:_LONGEST_TEXT]}…"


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
