"""What a paired run accepts: by its options, and by the trailers of the commits that it judges."""

from collections.abc import Iterator, Sequence

from ...records.acceptance import (
    NO_TRAILERS,
    TRAILER,
    Acceptance,
    allowed_factor,
    parse_acceptance,
    trailers_in,
)
from ...records.origin import Origin
from ...records.result import Result
from ...runner.base import checkout
from ...runner.settings import Settings
from .base_tree import BaseTree


class Accepting:
    """A trailer that can't be read accepts nothing. It stops no run, as it may be pushed."""

    def __init__(self, settings: Settings, tree: BaseTree | None) -> None:
        given = settings.accept if settings.paired else ()
        self._acceptances = [parse_acceptance(text) for text in given if text != NO_TRAILERS]
        self._history_is_cut = False
        self._unread: list[str] = []
        if tree and NO_TRAILERS not in given:
            self._acceptances += self._trailers(tree)

    def _trailers(self, tree: BaseTree) -> Iterator[Acceptance]:
        messages = checkout.messages_since(tree.top, tree.commit)
        # Where the history is cut, a commit that seems new may have been in the base for long.
        self._history_is_cut = not checkout.shallow_ends(tree.top).isdisjoint(messages)
        for commit, message in () if self._history_is_cut else messages.items():
            for trailer in trailers_in(message):
                if isinstance(trailer, Acceptance):
                    yield trailer
                else:
                    self._unread.append(
                        f"The {TRAILER} trailer of the commit {commit[:10]} accepts nothing: "
                        f"{trailer}. Add a right one in a later commit"
                    )

    def factor(self, id: str, origin: Origin) -> float | None:
        return allowed_factor(self._acceptances, id, origin)

    def notes(self, results: Sequence[Result]) -> Iterator[str]:
        """Why a trailer may not have helped."""
        if not any(result.needed_factor and not result.accepted for result in results):
            return
        yield from self._unread
        if self._history_is_cut:
            yield (
                f"No {TRAILER} trailer was read, since this shallow clone doesn't reach the base. "
                "Fetch all its history: git fetch --unshallow"
            )
        for each in self._acceptances:
            if not any(each.matches(result.id, result.origin) for result in results):
                yield f"{TRAILER}: {each} matches no case of this run. A pattern covers a whole id"
