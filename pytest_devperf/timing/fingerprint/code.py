"""The part of a case's fingerprint that comes from watching one call."""

import collections
import hashlib
from collections.abc import Iterable
from types import CodeType, FunctionType

from ...calls.frames import Frame, is_projects, is_users
from ...calls.state.objects import attributes_of
from ...counting.counts import arguments_digest
from ...counting.repeats import CountedCall
from ...records.fingerprint import CODE, Facts, facts_of
from ...units import short_hash
from ..named_values import named_values

_NUMBERS = bool, int, float
_OF_LIBRARIES = "a number that a library reads"


def code_facts(frames: Iterable[Frame]) -> Facts:
    """The code that isn't Python's, torch's or ours, and the numbers that it reads by name.

    The numbers show a setting that came from a variable or a file. Neither depends on comments,
    or on where in which file a function lies.
    """
    functions = set()
    numbers = collections.defaultdict(set)
    for frame in frames:
        file = frame.code.co_filename
        if not is_users(file):
            continue
        functions.add(_text_of(frame.code))
        for _, name, value in named_values(frame):
            if type(value) in _NUMBERS:
                numbers[name if is_projects(file) else _OF_LIBRARIES].add(f"{name} {value}")
            else:
                functions.update(map(_text_of, _wrapped_code(value)))
    digest = hashlib.sha256("".join(sorted(functions)).encode()).hexdigest()[:12]
    values = {name: short_hash(sorted(own)) for name, own in numbers.items()}
    return facts_of(values | {CODE: f"#{digest}"})


def count_facts(counted: CountedCall) -> Facts:
    counts = counted.counts
    values = {
        "its operators": counts.operators,
        "its Python calls": counts.python_calls,
        "its operators' arguments": f"#{arguments_digest(counted.trace)}",
    }
    return facts_of(values)


def _wrapped_code(value: object) -> list[CodeType]:
    """A compiler such as numba keeps the function that it was given, and never calls it."""
    wrapped = attributes_of(value).get("__wrapped__")
    if type(wrapped) is FunctionType and is_projects(wrapped.__code__.co_filename):
        return [wrapped.__code__]
    return []


def _text_of(code: CodeType) -> str:
    return ascii((code.co_code, code.co_names, _constant_text(code.co_consts)))


def _constant_text(value: object) -> str:
    if isinstance(value, CodeType):
        return _text_of(value)
    if isinstance(value, tuple):
        return ",".join(map(_constant_text, value))
    if isinstance(value, frozenset):  # its order differs by process
        return ",".join(sorted(map(_constant_text, value)))
    return ascii(value)
