"""Where in the repository each failure belongs."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..records.result import Result
from ..records.run import Run
from ..units import MOST_NAMED
from .lines import lines_of

_PLACE = re.compile(r"([^\s(]+\.py):(\d+)")


class Annotation(NamedTuple):
    case: str
    title: str
    message: str
    path: str  # from the top of the repository; empty if the case has no file
    line: int


def annotations(run: Run) -> Iterator[Annotation]:
    folder = str(run.environment.get("folder", ""))
    for result in run.worst_first():
        is_excused = result.accepted or result.recorded
        if result.lacks_a_verdict or (result.verdict in ("error", "regressed") and not is_excused):
            file, line = _place(result)
            path = posixpath.normpath(folder + file) if file else ""
            message = "\n".join(lines_of(result.reason)[:MOST_NAMED])
            yield Annotation(result.id, f"{result.id}: {result.verdict}", message, path, line)


def _place(result: Result) -> tuple[str, int]:
    """The first of the project's lines that its reason names, or else its test's file."""
    tests = (each.partition("::")[0].rpartition("=")[2] for each in result.origin.selector[:1])
    places = [*_PLACE.findall(result.reason), *((file, 1) for file in tests)]
    for file, line in places:
        if not Path(file).is_absolute() and Path(file).is_file():
            return file, int(line)
    return "", 1
