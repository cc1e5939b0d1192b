"""What a counted call adds to a case's description, in either engine."""

import re
import sys
from dataclasses import replace

from ..calls.first_call import FirstCall
from ..calls.prepared import Kind
from ..calls.tensors import count_bytes
from ..records.kernels import Kernel
from ..records.measurement import CaseInfo
from ..records.row import BUS_FACTORS, Work
from .counts import operators_of
from .repeats import CountedCall

# A collective that is written by hand also slices, copies and adds its buffers.
_PLUMBING = re.compile(r"c10d|::_?(add|copy|clone|zero|fill|cat|to)")


def with_counts(case: CaseInfo, first: FirstCall, counted: CountedCall, kind: Kind) -> CaseInfo:
    work = _counted_work(first, counted, case.work) if kind == "callable" else case.work
    return replace(case, counts=counted.counts, work=work)


def with_kernels(case: CaseInfo, kernels: tuple[Kernel, ...]) -> CaseInfo:
    if not kernels:
        return case
    triton = {"triton": sys.modules["triton"].__version__}
    return replace(case, kernels=kernels, software=case.software | triton)


def _counted_work(first: FirstCall, counted: CountedCall, work: Work) -> Work:
    """With its FLOPs, the weights that it reaches unseen, and on ranks what it sends."""
    options = first.conditions.options
    counts = counted.counts
    if work.flops is None and counts.flops:
        work = replace(work, flops=counts.flops)
    if options.read_bytes is not None:
        return work
    if options.group == 1:
        known = set(map(id, (*first.call.arguments, *first.call.owned)))
        used = counted.recording.parameters
        hidden = count_bytes(each for each in used if id(each) not in known)
        return replace(work, read_bytes=work.read_bytes + hidden)
    operators = operators_of(counted.trace)
    computes = not options.collective and not all(map(_PLUMBING.search, operators))
    sent = {kind: traffic.bytes for kind, traffic in counts.collectives.items()}
    size = sum(sent.values())
    if options.write_bytes is not None or not size:
        return work
    is_hand_written = sent.keys() != {options.collective} if options.collective else "p2p" in sent
    if is_hand_written and not (counts.flops or computes):
        return work
    on_links = sum(BUS_FACTORS[kind](work.group) * own for kind, own in sent.items())
    return replace(work, read_bytes=size, write_bytes=0, bus_factor=on_links / size)
