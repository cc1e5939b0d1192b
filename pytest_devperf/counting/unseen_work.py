"""Why a case can't be judged by its counts, if it can't."""

import re

from ..calls.conditions import Conditions
from ..calls.first_call import FirstCall
from ..records.trace import Launch
from ..units import listed
from .counts import unpriced_costs
from .repeats import CountedCall

_CONFIRMATIONS = 5  # a pause of the machine doesn't hit so many calls in a row
# What the host may spend on each of these outside of operators, even on a slow machine.
_SECONDS_PER_CALL = 50e-6
_SECONDS_PER_PYTHON_CALL = 2e-6
_SECONDS_PER_OPERATOR = 20e-6
_SECONDS_PER_VIRTUAL_OPERATOR = 200e-6
_SECONDS_PER_COMPILED_LAUNCH = 5e-3

_IN_A_TEST = re.compile(r"(^|[/_])(conf)?test(s|ing)?[/_.]")

_UNSEEN = (
    "most of its work is where no count sees it: in native code, in other threads, or waiting; "
    'gate it in a timed run, or leave its work ungated with checks="no-work"'
)
_UNPRICED = (
    "most of its work is in {}, whose kernel no count sees into; give the operator a formula with "
    "torch.utils.flop_counter.register_flop_formula, or gate it in a timed run"
)
_UNCOUNTED = (
    "the work of {} can't be counted, as {}; give it small tensors with real values for its "
    "lengths, or state the case's work with flops= and read_bytes="
)
_GUESSED = (
    "made-up values decide how much work it does, at {}; take that decision out of the call, or "
    "make it from a small tensor with real values"
)


def unseen_work(first: FirstCall, counted: CountedCall) -> str:
    """The cause and the cure. It is empty for a case that can be judged."""
    uncounted = uncounted_work(counted, first.conditions)
    # Ranks wait for each other, and the `comm` check judges that.
    if uncounted or first.conditions.comm:
        return uncounted
    return _UNSEEN if _is_mostly_unseen(first, counted) else ""


def uncounted_work(counted: CountedCall, conditions: Conditions) -> str:
    """The same, as far as the trace alone tells."""
    guessed = [*conditions.guessed_sizes(), *map(str, counted.trace.guessed_lines)]
    if conditions.options.is_whole_test:  # whose own code decides only how it reports a mismatch
        guessed = [line for line in guessed if not _IN_A_TEST.search(line.rpartition("(in ")[2])]
    if guessed:
        return _GUESSED.format(listed(list(dict.fromkeys(guessed)), 2))
    for launch in counted.priced_trace.of_kind(Launch):
        if launch.uncounted:
            return _UNCOUNTED.format(launch.operator, launch.uncounted)
    unpriced = unpriced_costs(counted.priced_trace, counted.prices)
    # A virtual GPU runs no native kernel at all. There `work` sees to it that they stay the same.
    if conditions.device.is_virtual or 2 * sum(unpriced.values()) <= counted.counts.cost_us:
        return ""
    return _UNPRICED.format(max(unpriced, key=unpriced.__getitem__))


def _is_mostly_unseen(first: FirstCall, counted: CountedCall) -> bool:
    """Whether every call spends more time outside of torch's operators than all else explains."""
    device = first.conditions.device
    counts = counted.counts
    seen = counted.recording.seen_seconds
    per_operator = _SECONDS_PER_VIRTUAL_OPERATOR if device.is_virtual else _SECONDS_PER_OPERATOR
    compiled = sum(bool(launch.builds) for launch in counted.trace.of_kind(Launch))
    explained = _SECONDS_PER_CALL + counts.python_calls * _SECONDS_PER_PYTHON_CALL
    explained += (counts.operators + counts.views) * per_operator
    explained += (compiled + counted.trace.runs_compiled_code) * _SECONDS_PER_COMPILED_LAUNCH
    allowed = max(explained + seen, counts.cost_us / 1e6)
    if counted.recording.unseen_seconds <= allowed:
        return False
    for _ in range(_CONFIRMATIONS):  # without the recorder, which takes time itself
        work = first.one_call()
        start = device.now()
        work()
        if device.now() - start - seen <= allowed:
            return False
    return True
