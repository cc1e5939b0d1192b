"""GitHub's workflow commands, which put each failure on its line of the pull request."""

import itertools
from collections.abc import Iterator, Sequence

from ..records.run import Run
from .annotations import annotations

_MOST = 10  # GitHub shows no more errors of one step
_IN_A_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_A_PROPERTY = _IN_A_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(runs: Sequence[Run]) -> Iterator[str]:
    for each in itertools.islice(annotations(runs[-1]), _MOST):
        place = f"file={each.path.translate(_IN_A_PROPERTY)},line={each.line}," if each.path else ""
        title = each.title.translate(_IN_A_PROPERTY)
        yield f"::error {place}title={title}::{each.message.translate(_IN_A_MESSAGE)}\n"
