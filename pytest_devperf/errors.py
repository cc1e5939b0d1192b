"""The errors that are shown as a message, without a traceback."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator

_LACKS = (
    r"not (currently )?(implemented|supported)|n(o|')t support|nsupported"
    r"|Invalid scalar type|Unconvertible \w+ type"  # from gloo, and from NCCL
)


class InputError(ValueError):
    """A file, option or argument is wrong. The message names it, the cause and the fix."""


class CaseError(Exception):
    """A case could not be measured."""

    @property
    def row_error(self) -> str:
        """What the `Error` key of the case's row says."""
        return str(self)


class Infeasible(CaseError):
    """Nothing is wrong with the case, but it can't be run here or isn't wanted."""


class WrongOutput(CaseError):
    """The kernel's output differs from the reference."""


class Unsupported(Infeasible):
    """This device or torch build can't run the case."""


class OutOfMemory(Infeasible):
    """The case needs more memory than is free."""

    row_error = "OOM"


class OverMemoryBudget(Infeasible):
    """The case is larger than the user allows."""

    row_error = "OOM"


class CannotRun(RuntimeError):
    """A virtual GPU has no way to run an operator. It passes through the user's code."""

    def __init__(self, operator: str, why: str) -> None:
        super().__init__(f"{operator} can't run on a virtual GPU, since {why}")


@contextlib.contextmanager
def blaming(source: object, remedy: str = "") -> Iterator[None]:
    """Name the file, option or key at fault in any `InputError` that is raised inside."""
    try:
        yield
    except InputError as error:
        message = f"{source}: {error}" if source else str(error)
        raise InputError(f"{message}. {remedy}" if remedy else message) from None


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a name that isn't among the known ones, with the nearest as a suggestion."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    if nearest:
        return InputError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    return InputError(f"unknown {kind} {name!r}; choose from: {', '.join(choices) or 'none'}")


def is_unsupported(error: BaseException) -> bool:
    """Whether torch's error means that a device, dtype or backend lacks a feature."""
    if isinstance(error, NotImplementedError | Unsupported):
        return True
    return isinstance(error, RuntimeError | TypeError) and bool(re.search(_LACKS, str(error)))


def is_out_of_memory(error: BaseException) -> bool:
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    said = isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError" or said


def lacks_code(error: BaseException) -> bool:
    """Whether it is how Python reports an unknown module, name, key or argument."""
    unknown_name = ImportError | AttributeError | NameError | KeyError | NotImplementedError
    return isinstance(error, unknown_name | TypeError | ValueError)


def first_line(error: BaseException) -> str:
    """`RuntimeError: the first line of its message`."""
    lines = str(error).strip().splitlines()
    return type(error).__name__ + (f": {lines[0]}" if lines else "")


@contextlib.contextmanager
def as_repeat() -> Iterator[None]:
    """Explain an error in any call but the first, which has worked."""
    try:
        yield
    except Exception as error:
        if isinstance(error, CaseError) or is_out_of_memory(error):
            raise
        raise CaseError(
            f"the first call worked, and a repeat raised {first_line(error)}. It uses up something "
            "that can't be put back, such as an iterator or a database. Renew that before each "
            "call, with devperf.configure(setup=...) or pedantic's setup"
        ) from None
