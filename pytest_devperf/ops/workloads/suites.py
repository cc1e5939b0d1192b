"""The packaged suites, at sizes that follow the device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ...records.dtypes import ITEM_SIZES
from .. import BUILT_IN
from ..collectives import CollectiveOperator
from ..problem import Problem
from .llm_suite import LlmSuite

_COLUMNS = 1024


@dataclass(frozen=True)
class Suite:
    """Every single-device operator in these dtypes, at these sizes."""

    dtypes: Sequence[str]
    tensor_bytes: Callable[[int], Sequence[int]]  # of the size of the device's cache

    def problems(self, cache_bytes: int, on_cpu: bool = True) -> Iterator[Problem]:
        cache = 1 << (cache_bytes - 1).bit_length()  # a power of two gives round shapes
        for operator in (each for each in BUILT_IN if not isinstance(each, CollectiveOperator)):
            for dtype in (dtype for dtype in self.dtypes if dtype in operator.dtypes):
                for size in self.tensor_bytes(cache):
                    rows = max(1, size // ITEM_SIZES[dtype] // _COLUMNS)
                    yield operator.problem(operator.layout.of_size(rows, _COLUMNS), dtype, {})


_FLOATS = "float32", "bfloat16", "float16"
SUITES: dict[str, Suite | LlmSuite] = {
    "smoke": Suite(["float32"], lambda cache: [cache // 32]),
    "standard": Suite(_FLOATS, lambda cache: [cache // 32, cache // 4]),
    "sweep": Suite([*_FLOATS, "int8"], lambda cache: [2 * cache >> n for n in range(12, -1, -2)]),
    "llm": LlmSuite(),
}
