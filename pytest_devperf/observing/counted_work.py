"""What its counts add to a case's work: FLOPs, hidden weights, and on ranks what it sends."""

import re
from dataclasses import replace

from ..calls.tensors import count_bytes
from ..dry.counting import Counted
from ..records.measurement import Trace
from ..records.row import BUS_FACTORS, Work
from ..timing.first_call import FirstCall

_STEP_OPERATORS = 100  # a kernel, even in eager form, has fewer
_STEP_PARAMETERS = 8  # likewise
# A collective that is written by hand also slices, copies and adds its buffers.
_PLUMBING = re.compile(r"c10d|::_?(add|copy|clone|zero|fill|cat|to)")


def counted_work(first: FirstCall, counted: Counted, work: Work) -> Work:
    options = first.conditions.options
    counts = counted.counts
    if work.flops is None and counts.flops:
        work = replace(work, flops=counts.flops)
    if options.read_bytes is not None:
        return work
    if options.group == 1:
        known = set(map(id, (*first.call.arguments, *first.call.owned)))
        hidden = count_bytes(each for each in counted.parameters if id(each) not in known)
        return replace(work, read_bytes=work.read_bytes + hidden)
    computes = not options.collective and not all(map(_PLUMBING.search, counted.trace.operators))
    sent = {kind: traffic.bytes for kind, traffic in counts.collectives.items()}
    size = sum(sent.values())
    if options.write_bytes is not None or not size:
        return work
    is_hand_written = sent.keys() != {options.collective} if options.collective else "p2p" in sent
    if is_hand_written and not (counts.flops or computes):
        return work
    on_links = sum(BUS_FACTORS[kind](work.group) * own for kind, own in sent.items())
    return replace(work, read_bytes=size, write_bytes=0, bus_factor=on_links / size)


def is_whole_step(first: FirstCall, trace: Trace | None, work: Work) -> bool:
    """Whether it is a model or a step of training, of which a utilization says little."""
    options = first.conditions.options
    parameters = sum(type(t).__name__ == "Parameter" for t in first.reach.tensors)
    operators = sum(trace.operators.values()) if trace else 0
    if options.tokens or options.samples or (options.group > 1 and work.flops):
        return True
    return operators >= _STEP_OPERATORS or parameters >= _STEP_PARAMETERS
