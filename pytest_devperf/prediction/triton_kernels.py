"""A Triton launch's time, from its work, from how its grid fills the GPU, and from its code."""

from ..records.trace import TritonWork
from .constants import Model
from .roofline import KernelTime, filled_share, product_rate, tile_efficiency

_UNPIPELINED = 0.75  # what a product keeps of its rate if its loop must wait for each tile
_PIPELINED_WAIT = 0.1  # what a loop that loads ahead still waits of each load's time
_SPILL_BYTES = 512  # in each thread; so much doubles the time of the arithmetic
_ATOMIC_COST = 3  # an atomic takes the cache as long as so many stores


def triton_time(work: TritonWork, model: Model) -> KernelTime:
    constants = model.constants
    processors = model.target.multiprocessors
    filled = min(filled_share(work.programs, model), work.balance / processors)
    memory = work.distinct_bytes / (model.bytes_per_us * constants.triton_memory)
    moved = work.sector_bytes + _ATOMIC_COST * work.atomic_bytes
    cache = moved / (constants.processor_gbps * 1e3 * processors * filled)
    compute = _compute_us(work, model) / filled
    at_once = min(processors * work.code.resident_programs, work.balance)
    wait = constants.load_us * (_PIPELINED_WAIT if work.code.is_pipelined else 1)
    waiting = work.steps * wait / at_once
    starting = work.programs * constants.program_us / processors
    limits = {
        "": max(memory, compute),
        f"it loads each byte {moved / max(work.distinct_bytes, 1):.3g} times": cache,
        "too few of its programs run at once to hide their loads": waiting,
        f"starting its {work.programs:,} programs takes longer than their work": starting,
    }
    cliff = max(limits, key=limits.__getitem__)
    if filled < 0.5 and limits[cliff] > 2 * memory:
        cliff = f"its grid keeps {filled * processors:.0f} of {processors} multiprocessors busy"
    moving = max(memory, cache, waiting, starting)
    return KernelTime.of(constants.kernel_us, moving, compute, cliff)


def _compute_us(work: TritonWork, model: Model) -> float:
    """If all multiprocessors took part."""
    constants = model.constants
    code = work.code
    vector_rate = model.flops_per_us("float32") * constants.triton_vector
    total = work.arithmetic / vector_rate
    total += work.float64_arithmetic / (model.flops_per_us("float64") * constants.triton_vector)
    for dtype, flops in work.flops:
        rate = product_rate(dtype if code.has_tensor_cores else "float32", model)
        rate *= constants.triton_product * tile_efficiency(*work.tile, model)
        total += flops / (rate if code.is_pipelined else rate * _UNPIPELINED)
    return total * (1 + code.spill_bytes / _SPILL_BYTES)
