"""Leave for some cases of a paired run to get worse, up to a factor."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import InputError
from ..units import parse_factor, significant
from .origin import Origin

TRAILER = "Devperf-Accept"
NO_TRAILERS = "none"  # as the option's value
_HEADROOM = 1.15  # a time differs from run to run, and the line must hold in the next one too
_WILDCARDS = {"*": ".*", "?": "."}  # brackets stand for themselves, as they are in tests' ids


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
    expected = f"expected a pattern and a factor above 1, as in '*::test_step* 1.5x', got {text!r}"
    try:
        glob, number = text.strip().strip("'\"`").rsplit(maxsplit=1)
        factor = parse_factor(number)
    except ValueError:
        raise InputError(expected) from None
    if factor <= 1:
        raise InputError(expected)
    return Acceptance(glob.strip("'\"`"), factor)


def trailers_in(message: str) -> list[Acceptance]:
    """On any line, since a squashed commit has its parts' messages in the middle."""
    values = re.findall(rf"^[ \t*-]*{TRAILER}[ \t]*:(.*)", message, re.IGNORECASE | re.MULTILINE)
    return [parse_acceptance(value.strip()) for value in values]


def allowed_factor(acceptances: Iterable[Acceptance], id: str, origin: Origin) -> float | None:
    return max((each.factor for each in acceptances if each.matches(id, origin)), default=None)


def trailer_for(key: str, factor: float, is_timed: bool) -> str:
    """The line that accepts a case which has got so much worse."""
    wanted = factor * _HEADROOM if is_timed else factor
    step = 10.0 ** (math.floor(math.log10(wanted)) - 1)
    rounded = significant(max(math.ceil(wanted / step) * step, 1.1))
    glob = "".join(each if each.isprintable() else "?" for each in key)
    return f"{TRAILER}: {Acceptance(glob, rounded)}"
