"""The data that an operator moves between ranks, and when a stream has to wait for it."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from .. import virtual_gpu
from ..calls.tensors import extent, is_plain
from ..compat.torch_operators import OperatorCall, tensors_among
from ..records.dtypes import respelt
from ..records.trace import CallSite, Collective, Join, Transfer
from .traffic import Arguments

# The first pattern that fits an operator's name gives its kind.
_KINDS = {
    "all_?reduce": "allreduce",
    "all_?gather": "allgather",
    "reduce_?scatter": "reducescatter",
    "all_?to_?all": "alltoall",
    **{name: name for name in ("gather", "scatter", "broadcast", "reduce")},
    "send|recv": "p2p",
}


class _Result(NamedTuple):
    mark: int
    start: int
    end: int


class Transfers:
    """Code must have waited for one by the time that it uses the result, so that counts too."""

    def __init__(self) -> None:
        self._marks = itertools.count(-1, -1)  # those of events are above 0
        # By the address of a storage, since buckets may be parts of one buffer.
        self._pending: dict[int, list[_Result]] = {}

    def begun(
        self, call: OperatorCall, arguments: Arguments, site: CallSite, stream: int
    ) -> Iterator[Transfer]:
        """It counts its whole buffer, which is the largest that it gets or returns."""
        schema = call.schema
        kinds = (kind for pattern, kind in _KINDS.items() if re.search(pattern, schema.name))
        kind = next(kinds, None)
        is_functional = "functional" in schema.namespace
        returned = call.results if is_functional else []
        whole = max([*map(tensors_among, arguments.values()), returned], key=_buffer_bytes)
        if not (kind and whole):
            return
        mark = next(self._marks)
        results = returned if is_functional else tensors_among(call.args[0])
        for each in filter(is_plain, results):
            self._pending.setdefault(_address(each), []).append(_Result(mark, *extent(each)))
        ranks = virtual_gpu.ranks_of(arguments) if virtual_gpu.is_installed() else ()
        event = Transfer if "recv" in schema.name else Collective
        dtype = respelt(whole[0].dtype)
        yield event(site, schema.full_name, kind, dtype, _buffer_bytes(whole), stream, ranks, mark)

    def joins(self, tensors: list[Tensor], site: CallSite, stream: int) -> list[Join]:
        """For those that write to these tensors."""
        if not self._pending:
            return []
        marks = [mark for each in filter(is_plain, tensors) for mark in self._taken(each)]
        return [Join(site, stream, mark) for mark in dict.fromkeys(marks)]

    def _taken(self, tensor: Tensor) -> list[int]:
        results = self._pending.pop(_address(tensor), None)
        if not results:
            return []
        start, end = extent(tensor)
        others = [each for each in results if each.end <= start or end <= each.start]
        if others:
            self._pending[_address(tensor)] = others
        return [each.mark for each in results if each not in others]


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _buffer_bytes(parts: list[Tensor]) -> int:
    """A part that is given twice is also sent twice."""
    return sum(part.nbytes for part in parts)
