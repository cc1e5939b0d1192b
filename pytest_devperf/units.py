"""Quantities as people type and read them."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import InputError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
_MANY_TIMES = 1.5  # a smaller ratio reads better as a percentage
MOST_BLAMED = 3  # the largest of some causes; a reader acts on no more
MOST_NAMED = 6  # in a sentence; more would bury its point
MOST_LISTED = 10  # on lines of their own
OUTPUT_SHOWN = 3000  # characters of another process's output, which hold a traceback

_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(.*)", re.ASCII)
_SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}


def _quantity(value: object, units: Mapping[str, float]) -> float:
    """The value in base units. NaN, which fails every range check, if it can't be read."""
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if not match or match[2] not in units:
        return math.nan
    return float(match[1]) * units[match[2]]


def _positive(value: object, units: Mapping[str, float], expected: str) -> float:
    number = _quantity(value, units)
    if not 0 < number < math.inf:
        raise InputError(f"expected {expected}, got {value!r}")
    return number


def parse_size(value: object) -> int:
    return math.ceil(_positive(value, _SIZE_UNITS, "a size above zero, such as 256MiB"))


def parse_seconds(value: object) -> float:
    units = {"": 1, "s": 1, "ms": 1e-3, "min": 60}
    return _positive(value, units, "seconds above zero, such as 10 or 500ms")


def parse_bandwidth(value: object) -> float:
    units = {"": 1, "gb/s": 1, "tb/s": 1e3, "mb/s": 1e-3}
    return _positive(value, units, "GB/s above zero, such as 2039")


def parse_factor(value: object) -> float:
    return _positive(value, {"": 1, "x": 1, "×": 1}, "a factor above zero, such as 1.3")


def parse_number(value: object) -> float:
    number = _quantity(value, {"": 1})
    if not 0 <= number < math.inf:
        raise InputError(f"expected a number from 0 up, got {value!r}")
    return number


def parse_percent(value: object, below: float = math.inf) -> float:
    number = _quantity(value, {"": 1, "%": 1})
    if not 0 <= number < below:
        bound = f" and below {below:g}" if below < math.inf else ""
        raise InputError(f"expected a percentage from 0{bound}, such as 10, got {value!r}")
    return number


def parse_tolerance(value: object) -> float:
    return parse_percent(value, below=100)


def parse_count(value: object, least: int = 1) -> int:
    number = _quantity(value, {"": 1})
    if not (number >= least and number.is_integer()):
        raise InputError(f"expected a whole number from {least} up, got {value!r}")
    return int(number)


def format_size(size: float) -> str:
    for unit, scale in (("TiB", GIB * KIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= scale:
            return f"{size / scale:.4g} {unit}"
    return f"{size:.0f} B"


def format_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.4g} {unit}"
    return f"{seconds * 1e6:.4g} us"


def format_beside(value: float, bound: float, significant_digits: int = 0) -> str:
    """The value with one decimal, or more if rounding would take it onto or across the bound."""
    style, digits = ("g", significant_digits) if significant_digits else ("f", 1)
    texts = (f"{value:.{count}{style}}" for count in range(digits, 17))
    side = value > bound, value < bound
    return next((t for t in texts if (float(t) > bound, float(t) < bound) == side), repr(value))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def significant(value: float, digits: int = 5) -> float:
    """Round for storage: further digits are noise, and only lengthen files."""
    return float(f"{value:.{digits}g}")


def parse_dimension(value: Any) -> int:
    whole = value.is_integer() if isinstance(value, float) else hasattr(value, "__index__")
    if not whole or isinstance(value, bool) or value < 1:
        raise InputError(f"expected a whole number above zero, got {value!r:.60}")
    return int(value)


def shortened(text: str, most: int = 200) -> str:
    """A long text's start and a hash, so that different texts stay different."""
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return text if len(text) <= most else f"{text[:most]}... #{digest}"


def listed(names: Sequence[str], most: int = MOST_NAMED) -> str:
    """Such as `a, b and 3 others`."""
    text = ", ".join(names[:most])
    return f"{text} and {counted(len(names) - most, 'other')}" if len(names) > most else text


def format_count(count: float) -> str:
    """Exact up to a million, and with three digits beyond, as in 1.25G."""
    for unit, size in (("T", 1e12), ("G", 1e9), ("M", 1e6)):
        if count >= size:
            return f"{count / size:.3g}{unit}"
    return f"{count:,.0f}"


def format_ratio(ratio: float) -> str:
    """With two digits, as in 2.7, 64 and 1,000."""
    return f"{ratio:.1f}".removesuffix(".0") if ratio < 10 else f"{ratio:,.0f}"


def format_growth(ratio: float, noun: str) -> str:
    """Such as `12% more bytes`, or `2.7 times the bytes`."""
    if ratio < _MANY_TIMES:
        return f"{format_ratio(100 * (ratio - 1))}% more {noun}"
    return f"{format_ratio(ratio)} times the {noun}"


def format_slowing(ratio: float) -> str:
    """Such as `12% slower`, or `2.7× slower`."""
    if ratio < _MANY_TIMES:
        return f"{format_ratio(100 * (ratio - 1))}% slower"
    return f"{format_ratio(ratio)}× slower"


def short_hash(value: object) -> str:
    """Such as `#9dc1`. It shows a change, and is too short to give a secret away."""
    return "#" + hashlib.sha256(ascii(value).encode()).hexdigest()[:4]
