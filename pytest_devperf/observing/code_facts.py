"""The part of a case's fingerprint that comes from watching one call."""

import collections
import hashlib
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType

from ..calls.frames import Frame, is_projects, is_users
from ..dry.counting import Counted
from ..records.fingerprint import CODE, Facts, facts_of
from ..state.objects import attributes_of
from ..units import short_hash
from .hidden_state import DEPTH, parts_of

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
        for name, value in _named_values(frame):
            if type(value) in _NUMBERS:
                numbers[name if is_projects(file) else _OF_LIBRARIES].add(f"{name} {value}")
            else:
                functions.update(map(_text_of, _wrapped_code(value)))
    digest = hashlib.sha256("".join(sorted(functions)).encode()).hexdigest()[:12]
    values = {name: short_hash(sorted(own)) for name, own in numbers.items()}
    return facts_of(values | {CODE: f"#{digest}"})


def count_facts(counted: Counted) -> Facts:
    counts = counted.counts
    values = {
        "its operators": counts.operators,
        "its Python calls": counts.python_calls,
        "its operators' arguments": f"#{counted.arguments_hash:08x}",
    }
    return facts_of(values)


def _named_values(frame: Frame) -> Iterator[tuple[str, object]]:
    """Its arguments, closure and globals, and those parts of them that it may name."""
    names = set(frame.code.co_names)
    found = [(name, frame.space[name]) for name in names if name in frame.space]
    found += frame.values.items()
    for _ in range(DEPTH):
        yield from found
        found = [
            (name if name.isidentifier() else owner, part)  # an item goes by its container's name
            for owner, value in found
            for _, name, part in parts_of(value, names)
        ]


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
