"""Counting a call's FLOPs with torch's formulas, and the bytes that it sends to other ranks."""

import collections
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from ..calls.tensors import tensors_in
from ..compat import torch_internals
from ..errors import is_out_of_memory
from ..records.dtypes import respelt

_PRODUCT = re.compile(r"mm$|conv|attention|linear|^(?!aten::|c10d::|profiler::)\w+::\w+$")
# The first pattern that fits an operator's name gives its kind.
_COLLECTIVES = {
    "all_?reduce": "allreduce",
    "all_?gather": "allgather",
    "reduce_?scatter": "reducescatter",
    "all_?to_?all": "alltoall",
    **{name: name for name in ("gather", "scatter", "broadcast", "reduce")},
    "send": "p2p",
}


@dataclass
class Counts:
    """FLOPs by dtype, and bytes by kind of collective, which counts its whole buffer once."""

    flops: collections.Counter[str] = field(default_factory=collections.Counter)
    sent: collections.Counter[str] = field(default_factory=collections.Counter)


def may_have_flops(operators: Iterable[str]) -> bool:
    """torch counts only products, and custom operators that have a formula or call products."""
    return any(map(_PRODUCT.search, operators))


def count(work: Callable[[], object]) -> Counts:
    """Compiled code runs eagerly for this call. What can't bear a dispatch mode has no count."""
    counter = _Counter()
    try:
        with torch_internals.compile_stance("force_eager"), counter:
            work()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return Counts()
    return counter.counts


class _Counter(torch_internals.LeafOperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.counts = Counts()
        self._formula_of = torch_internals.flop_formulas()

    def is_leaf(self, operator: Any) -> bool:
        return self._formula_of(operator) is not None

    def run(self, name: str, operator: Any, args: Any, kwargs: Any) -> Any:
        result = operator(*args, **kwargs)
        formula = self._formula_of(operator)
        if formula:
            largest = max(tensors_in(args), key=torch.Tensor.numel)
            self.counts.flops[respelt(largest.dtype)] += formula(*args, **kwargs, out_val=result)
        elif "c10d" in operator.namespace:
            kinds = (kind for pattern, kind in _COLLECTIVES.items() if re.search(pattern, name))
            kind = next(kinds, None)
            if kind:
                returned = result if "functional" in operator.namespace else ()
                buffers = map(tensors_in, (*args, returned))
                self.counts.sent[kind] += max(sum(t.nbytes for t in each) for each in buffers)
        return result
