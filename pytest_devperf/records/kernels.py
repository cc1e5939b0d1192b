"""What a Triton kernel was compiled to."""

from dataclasses import dataclass

# What machine code may gain or lose. The names are keys in baselines, and words in reasons.
TENSOR_CORES = "tensor cores"
ASYNCHRONOUS_COPIES = "asynchronous copies"
SLOW_PRODUCTS = "products without tensor cores"
FLOAT32_PRODUCTS = "float32 products"
FLOAT64 = "float64 arithmetic"
ATOMICS = "atomics"
GOOD = TENSOR_CORES, ASYNCHRONOUS_COPIES
BAD = SLOW_PRODUCTS, FLOAT32_PRODUCTS, FLOAT64, ATOMICS
ACCESSES = "load", "store"
FAULTS = "faults"  # the figure of a finding that needs no baseline, and that no update accepts

_ATTRIBUTE = "devperf_kernel"


@dataclass(frozen=True, slots=True)
class Mark:
    """One feature of the machine code, at the source that it comes from."""

    feature: str
    line: str  # as `file.py:12`
    bits: int = 0  # of a load or a store, in each thread


@dataclass(frozen=True)
class Kernel:
    """For an autotuned one, each figure is the best among its configurations that fit."""

    name: str
    line: str  # of its definition
    registers: int = 0
    spill_bytes: int = 0
    shared_bytes: int = 0
    warps: int = 0
    occupancy_pct: int = 0
    code: int = 0  # a digest of its instructions
    marks: tuple[Mark, ...] = ()
    launches: int = 0
    configuration: str = ""  # of an autotuner
    fault: str = ""  # why it doesn't compile or fit

    def marks_of(self, *features: str) -> list[Mark]:
        return [mark for mark in self.marks if mark.feature in features]


def blame(error: Exception, kernel: Kernel) -> Exception:
    """Triton's own kind of error must be raised, since a wrapper may catch it and try again."""
    setattr(error, _ATTRIBUTE, kernel)
    return error


def blamed_by(error: BaseException | None) -> Kernel | None:
    """The kernel that has caused the error, if one has."""
    while error and not hasattr(error, _ATTRIBUTE):
        error = error.__cause__
    return getattr(error, _ATTRIBUTE, None)
