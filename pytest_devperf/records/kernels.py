"""What a Triton kernel was compiled to."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass

from .metrics import FeatureCount, MachineCode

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
# How the names of Inductor's kernels begin.
INDUCTORS = tuple(f"triton_{kind}_" for kind in ("poi", "red", "per", "tem", "for", "spl"))

_ATTRIBUTE = "devperf_kernel"


@dataclass(frozen=True, slots=True)
class CodeFeature:
    """One feature of the machine code, at the source that it comes from."""

    feature: str
    line: str  # as `file.py:12`
    bits: int = 0  # of a load or a store, in each thread
    share: float = 1  # of the kernel's bytes, that its line moves


@dataclass(frozen=True)
class Kernel:
    """An autotuned one is in its winning configuration."""

    name: str
    line: str  # of its definition
    registers: int = 0
    spill_bytes: int = 0
    shared_bytes: int = 0
    warps: int = 0
    occupancy_pct: int = 0
    code: int = 0  # a digest of its instructions
    marks: tuple[CodeFeature, ...] = ()
    launches: int = 0
    configuration: str = ""  # of an autotuner
    fault: str = ""  # why it can't run
    time_share: float = 1  # of its case's predicted time, with the others of its name

    def marks_of(self, *features: str) -> list[CodeFeature]:
        return [mark for mark in self.marks if mark.feature in features]


def machine_code_of(kernels: Sequence[Kernel]) -> tuple[MachineCode, ...]:
    """What a baseline keeps: one record for all the kernels of each name."""
    by_name = collections.defaultdict(list)
    for kernel in kernels:
        features = (FeatureCount(mark.feature, 1, mark.bits) for mark in kernel.marks)
        sizes = kernel.registers, kernel.spill_bytes, kernel.shared_bytes
        code = MachineCode(kernel.name, f"{kernel.code:x}", *sizes, tuple(features))
        by_name[kernel.name].append(code)
    return tuple(map(pooled, by_name.values()))


def pooled(codes: Sequence[MachineCode]) -> MachineCode:
    """Several kernels as one, which has the largest of their sizes and all of their features."""
    counts: collections.Counter[tuple[str, int]] = collections.Counter()
    for code in codes:
        for each in code.features:
            counts[each.feature, each.bits] += each.count
    return MachineCode(
        name=codes[0].name,
        digest=f"{sum(int(code.digest or '0', 16) for code in codes):x}",
        registers=max(code.registers for code in codes),
        spill_bytes=max(code.spill_bytes for code in codes),
        shared_bytes=max(code.shared_bytes for code in codes),
        features=tuple(FeatureCount(name, n, bits) for (name, bits), n in sorted(counts.items())),
    )


def blame(error: Exception, kernel: Kernel) -> Exception:
    """Triton's own kind of error must be raised, since a wrapper may catch it and try again."""
    setattr(error, _ATTRIBUTE, kernel)
    return error


def blamed_by(error: BaseException | None) -> Kernel | None:
    """The kernel that has caused the error, if one has."""
    while error and not hasattr(error, _ATTRIBUTE):
        error = error.__cause__
    return getattr(error, _ATTRIBUTE, None)
