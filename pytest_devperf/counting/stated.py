"""Pricing the FLOPs and bytes that a test has stated."""

from dataclasses import replace

from ..calls.options import CaseOptions
from ..records.trace import Launch, Trace

STATED = "the stated work"


def with_stated_work(trace: Trace, options: CaseOptions) -> Trace:
    """They stand for the work that can't be counted, and never lower what is counted."""
    sizes = [size for size in (options.read_bytes, options.write_bytes) if size is not None]
    size = sum(sizes) if sizes and options.group == 1 else None
    launches = list(trace.of_kind(Launch))
    if not launches or (size is None and options.flops is None):
        return trace
    known = [each for each in launches if each.is_priced]
    unknown = [each for each in launches if not each.is_priced]
    flops = max((options.flops or 0) - sum(each.flops for each in known), 0)
    size = None if size is None else max(size - sum(each.bytes for each in known), 0)
    if unknown:
        shares = {id(each): _with_share(each, flops, size, len(unknown)) for each in unknown}
        return replace(trace, events=[shares.get(id(event), event) for event in trace.events])
    if not (flops or size):
        return trace
    main = max(launches, key=lambda each: each.bytes)
    rest = Launch(main.site, STATED, size or 0, flops, _dtype_of(main), stream=main.stream)
    rest.is_on_host = main.is_on_host
    rest.is_replayed = True  # the host launches nothing for it
    return replace(trace, events=[*trace.events, rest])


def _with_share(launch: Launch, flops: int, size: int | None, among: int) -> Launch:
    own = launch.bytes if size is None else size // among
    priced = replace(launch, flops=flops // among, bytes=own, dtype=_dtype_of(launch))
    return replace(priced, is_priced=True, uncounted="")


def _dtype_of(launch: Launch) -> str:
    return launch.dtype or next((each.dtype for each in launch.operands), "float32")
