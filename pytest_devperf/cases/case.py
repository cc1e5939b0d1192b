"""What all kinds of case share: from a first call to something that can be sampled."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, Protocol

from ..calls.first_call import FirstCall
from ..calls.prepared import Kind, PreparedCase, Request
from ..counting.engine import CountedCase, counted_case
from ..records.measurement import Signature
from ..records.row import Work
from ..timing.engine import TimedCase, timed_case
from ..timing.profiles.breakdown import save_profile
from .description import begun, completed

LocalCase = TimedCase | CountedCase  # one that is prepared in this process


class Case(Protocol):
    """Something to measure: a callable, a catalogue operator, a pipeline or a race."""

    work: Work  # as far as it is known yet
    value: Any  # what the test gets back, once the case has run

    def run_once(self) -> None:
        """Run it untimed."""

    def prepared(self, request: Request) -> contextlib.AbstractContextManager[PreparedCase]: ...


class WrappedCase:
    """A case that is prepared in its own way, and leaves all else to the one that it wraps."""

    _case: Case

    def __getattr__(self, name: str) -> Any:
        return getattr(self._case, name)


@contextlib.contextmanager
def repeated(
    first: FirstCall, work: Work, signature: Signature, request: Request, kind: Kind = "callable"
) -> Iterator[LocalCase]:
    """A prepared case that repeats the first call. This is where its engine is chosen."""
    device = first.conditions.device
    known = begun(first, work, signature)
    engine: contextlib.AbstractContextManager[LocalCase]
    if first.conditions.target:
        engine = counted_case(first, known, request, kind, functools.partial(save_profile, device))
    else:
        engine = timed_case(first, known, request, kind)
    with engine as prepared:
        prepared.description = completed(prepared.description, first, request, kind)
        yield prepared
