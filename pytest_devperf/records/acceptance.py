"""Leave for some cases of a paired run to get worse, up to a factor."""

import itertools
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import InputError
from ..units import significant
from .origin import Origin

TRAILER = "Devperf-Accept"
NO_TRAILERS = "none"  # as the option's value
_HEADROOM = 1.15  # a time differs from run to run, and the line must hold in the next one too
_WILDCARDS = {"*": ".*", "?": "."}  # brackets stand for themselves, as they are in tests' ids
_QUOTES = "'\"`"
# A remark needs a unit before it, or a number in the pattern could be taken for the factor.
_ACCEPTANCE = re.compile(
    r"(?P<glob>\S.*?) +\+?(?P<number>\d+(?:\.\d+)?(?:e\+?\d+)?)(?: ?(?P<unit>[x×%])(?:[ ,;.].*)?)?",
    re.IGNORECASE,
)


class Acceptance(NamedTuple):
    glob: str
    factor: float

    def __str__(self) -> str:
        return f"{self.glob} {self.factor:g}x"

    def matches(self, id: str, origin: Origin) -> bool:
        pattern = "".join(_WILDCARDS.get(each, re.escape(each)) for each in self.glob)
        names = id, origin.key, origin.test
        return any(re.fullmatch(pattern, name, re.DOTALL) for name in names)


def parse_acceptance(text: str) -> Acceptance:
    """Such as `*::test_step* 1.7x`. It may be `70%` more, and a remark may follow."""
    found = _ACCEPTANCE.fullmatch(text.strip().strip(_QUOTES))
    factor = float(found["number"]) if found else 0
    if found and found["unit"] == "%":
        factor = 1 + factor / 100
    if not found or factor <= 1:
        example = "'*::test_step* 1.5x'"
        raise InputError(f"expected a pattern and a factor above 1, as in {example}, got {text!r}")
    return Acceptance(found["glob"].strip(_QUOTES), factor)


def trailers_in(message: str) -> list[Acceptance | InputError]:
    """On any line, since a squashed commit has its parts' messages in the middle."""
    parts = re.split(rf"^[ \t*-]*{TRAILER}[ \t]*:", message, flags=re.IGNORECASE | re.MULTILINE)
    return list(map(_trailer, parts[1:]))


def _trailer(rest: str) -> Acceptance | InputError:
    """An editor may have wrapped it, so it goes on until it is whole or its paragraph ends."""
    first, *others = map(str.strip, rest.split("\n"))
    errors = []
    for text in itertools.accumulate(itertools.takewhile(bool, others), _joined, initial=first):
        try:
            return parse_acceptance(text)
        except InputError as error:
            errors.append(error)
    return errors[0]


def _joined(start: str, line: str) -> str:
    return f"{start} {line}"


def allowed_factor(acceptances: Iterable[Acceptance], id: str, origin: Origin) -> float | None:
    return max((each.factor for each in acceptances if each.matches(id, origin)), default=None)


def trailer_for(key: str, factor: float, is_timed: bool) -> str:
    """The line that accepts a case which has got so much worse."""
    wanted = factor * _HEADROOM if is_timed else factor
    step = 10.0 ** (math.floor(math.log10(wanted)) - 1)
    rounded = significant(max(math.ceil(wanted / step) * step, 1.1))
    glob = "".join(each if each.isprintable() else "?" for each in key)
    return f"{TRAILER}: {Acceptance(glob, rounded)}"
