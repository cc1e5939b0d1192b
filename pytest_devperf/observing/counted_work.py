"""What a traced call adds to its case's work: FLOPs, and on ranks what it really sends."""

import re
from dataclasses import replace

from ..records.row import BUS_FACTORS, Work
from ..state.first_call import FirstCall
from ..timing.rotation import Rotation
from ..timing.trace import Traced
from .counting import Counts, count, may_have_flops

_STEP_OPERATORS = 100  # a kernel, even in eager form, has fewer
_STEP_PARAMETERS = 8  # likewise
# A collective that is written by hand also slices, copies and adds its buffers.
_PLUMBING = re.compile(
    r"c10d|::(add|copy|clone|empty|zero|fill|view|slice|select|narrow|chunk|split|cat|to|detach)"
)


def counted_work(
    first: FirstCall, rotation: Rotation, traced: Traced, work: Work, is_catalogued: bool
) -> tuple[Work, str]:
    """Also returns the dtype in which most of the FLOPs are done."""
    options = first.conditions.options
    on_any_rank = first.conditions.on_any_rank
    multiplies = not is_catalogued and on_any_rank(may_have_flops(traced.all_operators))
    sends = False
    if (
        options.group > 1
        and not is_catalogued
        and options.read_bytes is options.write_bytes is None
    ):
        operators = traced.trace.operators if traced.trace else ()
        others = not options.collective and not all(map(_PLUMBING.search, operators))
        sends = on_any_rank(multiplies or others)
    counts = count(rotation.one_call()) if multiplies or sends else Counts()
    if work.flops is None and counts.flops:
        work = replace(work, flops=counts.flops.total())
    size = counts.sent.total()
    if sends and size:
        on_links = sum(BUS_FACTORS[kind](work.group) * own for kind, own in counts.sent.items())
        work = replace(work, read_bytes=size, write_bytes=0, bus_factor=on_links / size)
    return work, counts.flops.most_common(1)[0][0] if counts.flops else work.dtype


def is_whole_step(first: FirstCall, traced: Traced, work: Work) -> bool:
    """Whether it is a model or a step of training, of which a utilization says little."""
    options = first.conditions.options
    trace = traced.trace
    parameters = sum(type(t).__name__ == "Parameter" for t in first.reach.tensors)
    many = trace and sum(trace.operators.values()) >= _STEP_OPERATORS
    computes_on_ranks = options.group > 1 and work.flops
    stated = options.tokens or options.samples
    return bool(stated or many or computes_on_ranks or parameters >= _STEP_PARAMETERS)
