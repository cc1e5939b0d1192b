"""A case made of any callable and its arguments."""

import collections
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..calls.call import Call
from ..calls.conditions import Conditions
from ..calls.prepared import Request
from ..calls.tensors import count_bytes, tensors_in
from ..calls.unreal import require_real_tensors
from ..names import name_of
from ..records.measurement import Signature
from ..records.row import BUS_FACTORS, Work
from ..units import shortened
from .case import LocalCase, repeated
from .modes import Passes, first_calls, run_untimed
from .references.reference import TimedReference, require_agreement

_WITH_TWO_BUFFERS = "allgather", "reducescatter", "alltoall"  # of which the larger counts


class CallableCase:
    """Measures the user's callable, and counts its bytes from the tensors that it is given."""

    def __init__(
        self, call: Call, conditions: Conditions, name: str = "", described_by: Any = ()
    ) -> None:
        """`described_by` are the inputs of a callable that takes none as arguments."""
        self._call = call.without_partial()
        self._conditions = conditions
        inputs = self._call.inputs or tensors_in(described_by)
        shapes = tuple(map(_shape, inputs))
        read = [*inputs, *self._call.owned]
        batch = next((s[0] for s in shapes if s), 1)
        name = name or name_of(self._call.fn)
        work = Work(name, _main_dtype(read), shapes, count_bytes(read), batch=batch)
        self.work = self._stated(work)
        self.value: Any = None
        sizes = shortened(" ".join(str(list(shape)) for shape in shapes))
        dtypes = shortened(" ".join(map(_dtype, inputs)))
        self._signature = Signature(" ".join(conditions.options.timing), sizes, dtypes, "cold")

    def run_once(self) -> None:
        self._check_against_reference()
        self.value = run_untimed(self._call, self._conditions)

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[LocalCase]:
        call = self._call
        conditions = self._conditions
        given = [*call.arguments, *call.owned]
        require_real_tensors(call.inputs, given)  # before a reference trips over them
        conditions.check_budget(count_bytes(given))
        with conditions.applied():
            if request.thorough:
                self._check_against_reference()
            reference = TimedReference.of(call, conditions.options.reference, conditions, request)
            with first_calls(call, conditions) as passes:
                self.value = passes.forward.value
                outputs = [*passes.forward.outputs, *tensors_in(call.kwargs.get("out"))]
                self.work = self._stated(self._with_writes(passes, outputs))
                conditions.check_budget(count_bytes([*given, *outputs]))
                with repeated(passes.timed, self.work, self._signature, request) as prepared:
                    self.work = prepared.description.work
                    if reference:
                        reference.race(prepared)
                    yield prepared
            self.value = passes.forward.value

    def _check_against_reference(self) -> None:
        reference = self._conditions.options.reference
        if reference and reference.fn:
            require_agreement(self._call, reference.fn, self._conditions)

    def _stated(self, counted: Work) -> Work:
        work = self._conditions.stated(counted)
        options = self._conditions.options
        if options.group == 1:
            return work
        # On ranks it is communication, which counts its buffer once.
        buffer = work.read_bytes or work.write_bytes
        if options.collective in _WITH_TWO_BUFFERS:
            given = (*self._call.args, *self._call.kwargs.values())
            buffer = max([work.write_bytes, *(count_bytes(tensors_in(each)) for each in given)])
        stated = options.read_bytes, options.write_bytes, buffer
        size = next(size for size in stated if size is not None)
        factor = BUS_FACTORS[options.collective or "p2p"](options.group)
        return replace(work, read_bytes=size, write_bytes=0, group=options.group, bus_factor=factor)

    def _with_writes(self, passes: Passes, outputs: list[Tensor]) -> Work:
        read = self.work.read_bytes
        returned = [] if self._conditions.options.timed == "backward" else outputs
        written = [*returned, *passes.timed.state.written, *passes.gradients]
        dtype = self.work.dtype if self.work.dtype != "none" else _main_dtype(written)
        if passes.forward.has_lazy_module:
            read = count_bytes([*self._call.inputs, *self._call.owned])
        read += count_bytes(passes.cotangents)
        return replace(self.work, read_bytes=read, write_bytes=count_bytes(written), dtype=dtype)


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return (tensor.size(0),) if tensor.is_nested else tuple(map(int, tensor.shape))


def _dtype(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _main_dtype(tensors: list[Tensor]) -> str:
    """The dtype that holds the most bytes, so that an index or a mask doesn't name the row."""
    sizes: collections.Counter[str] = collections.Counter()
    for tensor in tensors:
        sizes[_dtype(tensor)] += tensor.numel() * tensor.element_size()
    return sizes.most_common(1)[0][0] if sizes else "none"
