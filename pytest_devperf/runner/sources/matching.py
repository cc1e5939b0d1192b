"""Which cases of the base a test has left out, once it has ended at the head."""

from collections.abc import Collection, Sequence

from ...records.origin import Origin
from ..trial import Trial
from .paired import PairedSource
from .variants import Base


def match_by_site(
    base: Base, trials: Sequence[Trial], measured: Collection[str | None]
) -> set[str | None]:
    """A script's case is named after its callee, which the code under test may have renamed.

    The same script then has another name on the same line, which the head has nowhere.
    Returns those names.
    """
    matched = set()
    for trial in trials:
        site = trial.run.options.site
        if not (site and trial.result.verdict == "new" and isinstance(trial.source, PairedSource)):
            continue
        variant = base.with_heads_tests()
        if variant:
            for case in variant.cases_of(trial.origin, trial.allowance):
                if case.site == site and case.name not in measured:
                    trial.source.compare_with(variant, case.name)
                    trial.begin_again("it has another name at the base")
                    matched.add(case.name)
    return matched


def left_out(
    base: Base, origin: Origin, measured: Collection[str | None], skipped: bool, allowance: float
) -> list[str | None]:
    """The names of the cases that ran at the base and not here, unless the test dropped them."""
    first = base.variants[0] if base.variants[0].is_bases_own else base.with_heads_tests()
    if first is None or origin.only_here:
        return []
    names = [case.name for case in first.cases_of(origin, allowance) if case.name not in measured]
    if skipped or not names:
        return names
    same_test = base.with_heads_tests() or first
    kept = {case.name for case in same_test.cases_of(origin, allowance)}
    return [name for name in names if name in kept]
