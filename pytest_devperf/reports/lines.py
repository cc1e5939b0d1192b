"""A reason as short lines, which fit a terminal."""

import textwrap
from collections.abc import Iterator

WIDTH = 100
LEADING = 2  # a reason's first lines give the cause and the place


def lines_of(reason: str) -> list[str]:
    """One for each finding. What follows a line break, such as a traceback, is left as it is."""
    findings, *rest = reason.split("\n")
    return [*findings.split("; "), *rest]


def fitted(text: str, indent: int = 0) -> Iterator[str]:
    """A word is never broken, since it may be a path or a test's id."""
    if indent + len(text) <= WIDTH:
        yield (" " * indent + text).rstrip()
        return
    yield from textwrap.wrap(
        text,
        WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 4),
        break_long_words=False,
        break_on_hyphens=False,
    )
