"""The data that an operator moves between ranks, and when a stream has to wait for it."""

import itertools
import re
from collections.abc import Iterable, Iterator

from torch import Tensor

from .. import virtual_gpu
from ..calls.tensors import is_plain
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


class Transfers:
    """Code must have waited for one by the time that it uses the result, so that counts too."""

    def __init__(self) -> None:
        self._marks = itertools.count(-1, -1)  # those of events are above 0
        self._pending: dict[int, int] = {}  # marks, by the address of a result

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
        self._pending |= dict.fromkeys(_addresses(results), mark)
        ranks = virtual_gpu.ranks_of(arguments) if virtual_gpu.is_installed() else ()
        event = Transfer if "recv" in schema.name else Collective
        dtype = respelt(whole[0].dtype)
        yield event(site, schema.full_name, kind, dtype, _buffer_bytes(whole), stream, ranks, mark)

    def joins(self, tensors: list[Tensor], site: CallSite, stream: int) -> list[Join]:
        """For those that write to these tensors."""
        if not self._pending:
            return []
        marks = (self._pending.pop(address, 0) for address in _addresses(tensors))
        return [Join(site, stream, mark) for mark in dict.fromkeys(marks) if mark]


def _addresses(tensors: Iterable[Tensor]) -> list[int]:
    return [each.untyped_storage().data_ptr() for each in tensors if is_plain(each)]


def _buffer_bytes(parts: list[Tensor]) -> int:
    """A part that is given twice is also sent twice."""
    return sum(part.nbytes for part in parts)
