"""Running one operator: on the CPU if all is small, and otherwise only as far as its shapes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...errors import CannotRun, first_line
from ..torch_operators import schema_of, tensors_among
from . import values
from .listening import report_made_up_read
from .shapes import Layout, layouts_of, mapped
from .values import BLANK, MADE_UP, REAL, on_the_host

GPU = torch.device("cuda", 0)

_HOST = torch.device("cpu")
# Their results of type int64 are indices along one dimension of their first argument.
_CHOOSING = {"topk", "sort", "argmax", "argmin", "max", "min", "multinomial", "kthvalue", "median"}
_NEEDS_ONE_DEVICE = {"mm", "addmm", "bmm", "baddbmm", "cat", "convolution", "index_select"}


class Operator:
    """The virtual GPU's kernel for one of torch's operators."""

    def __init__(self, overload: Any) -> None:
        self._overload = overload
        self._schema = schema_of(overload)
        declared = overload._schema
        self._returns_nothing = not declared.returns
        self._is_in_place = self._schema.name.endswith("_")
        self._is_random = torch.Tag.nondeterministic_seeded in overload.tags
        self._has_unknown_shape = torch.Tag.dynamic_output_shape in overload.tags
        is_pointwise = torch.Tag.pointwise in overload.tags
        self._needs_one_device = is_pointwise or self._schema.name in _NEEDS_ONE_DEVICE
        self._tensor_places = []  # where torch has made a number of a tensor that stood for one
        if not torch._C._should_allow_numbers_as_tensors(self._schema.name):
            kinds = [str(argument.type) for argument in declared.arguments]
            self._tensor_places = [place for place, kind in enumerate(kinds) if kind == "Tensor"]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = tensors_among([args, list(kwargs.values())])
        if any(isinstance(each, int | float | complex) for each in self._at_tensor_places(args)):
            args = self._with_tensors(args, tensors)
            tensors = tensors_among([args, list(kwargs.values())])
        if self._needs_one_device:
            self._require_one_device(tensors)
        quality = max((values.quality_of(each) for each in tensors if each.is_cuda), default=REAL)
        written = self._written(args, kwargs)
        try:
            layouts = self._layouts(args, kwargs)
        except RuntimeError as error:
            if not (self._has_unknown_shape or isinstance(error, NotImplementedError)):
                raise
            return self._without_layouts(args, kwargs, tensors, quality, error)
        results = mapped(lambda layout: _allocated(layout, tensors), layouts)
        new = [each for each in tensors_among(results) if not _is_among(each, tensors)]
        if quality != BLANK and _is_affordable(tensors, new):
            # The CPU lacks some kernels, and refuses some made-up values.
            with contextlib.suppress(RuntimeError, IndexError):
                _fill(results, self._on_the_cpu(args, kwargs), tensors)
                for each in (*new, *written):
                    values.mark(each, quality)
                return results
        for each in new:
            values.make_up(each, self._schema.name, self._choices(args, kwargs))
        for each in written:
            values.mark_unknown(each)
        return results

    def _at_tensor_places(self, args: Any) -> list[Any]:
        return [args[place] for place in self._tensor_places if place < len(args)]

    def _with_tensors(self, args: Any, tensors: list[Tensor]) -> Any:
        given = list(args)
        for place, value in zip(self._tensor_places, self._at_tensor_places(args), strict=False):
            if isinstance(value, int | float | complex):
                dtype = torch.result_type(tensors[-1], value)
                given[place] = torch.tensor(value, dtype=dtype, device=_HOST)
        return tuple(given)

    def _require_one_device(self, tensors: list[Tensor]) -> None:
        if any(each.is_cpu and each.dim() and each.numel() for each in tensors):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {self._schema.full_name} "
                "found at least two devices, cuda:0 and cpu!"
            )

    def _named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        return dict(zip(self._schema.arguments, args, strict=False)) | kwargs  # type: ignore[no-any-return]

    def _written(self, args: Any, kwargs: Any) -> list[Tensor]:
        if not self._schema.written:
            return []
        named = self._named(args, kwargs)
        tensors = tensors_among([named.get(name) for name in self._schema.written])
        return [each for each in tensors if each.is_cuda]

    def _layouts(self, args: Any, kwargs: Any) -> Any:
        if self._returns_nothing:
            return None
        return layouts_of(self._overload, args, kwargs, self._is_in_place)

    def _choices(self, args: Any, kwargs: Any) -> int:
        if self._schema.name not in _CHOOSING or not args[0].dim():
            return 0
        dim = self._named(args, kwargs).get("dim", None if "arg" in self._schema.name else -1)
        return int(args[0].numel() if dim is None else args[0].shape[dim])

    def _without_layouts(
        self, args: Any, kwargs: Any, tensors: list[Tensor], quality: int, error: RuntimeError
    ) -> Any:
        """Only running it tells its shapes."""
        name = self._schema.full_name
        if quality == BLANK and self._has_unknown_shape:
            raise CannotRun(name, "its shape depends on the values of a large tensor") from None
        if quality == BLANK:
            raise CannotRun(name, "torch has no meta kernel that gives its shape") from None
        try:
            computed = self._on_the_cpu(args, kwargs)
        except NotImplementedError:
            raise CannotRun(name, f"it has no meta or CPU kernel: {first_line(error)}") from None
        if quality == MADE_UP and self._has_unknown_shape:
            report_made_up_read()
        outs = iter(self._written(args, kwargs))

        def moved(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            result = torch.empty_like(value, device=GPU) if self._schema.returns_new else next(outs)
            on_the_host(result.resize_(value.shape)).copy_(value)
            values.mark(result, quality)
            return result

        return mapped(moved, computed)

    def _on_the_cpu(self, args: Any, kwargs: Any) -> Any:
        generators = [
            each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator)
        ]
        own_args = mapped(_for_the_cpu, args)
        own_kwargs = {name: mapped(_for_the_cpu, value) for name, value in kwargs.items()}
        if not self._is_random:
            return self._overload(*own_args, **own_kwargs)
        with _drawing_from(generators[0] if generators else torch.cuda.default_generators[0]):
            return self._overload(*own_args, **own_kwargs)


def _for_the_cpu(value: Any) -> Any:
    if isinstance(value, Tensor):
        return on_the_host(value) if value.is_cuda else value
    if isinstance(value, torch.device):
        return _HOST
    return None if isinstance(value, torch.Generator) else value


@contextlib.contextmanager
def _drawing_from(generator: torch.Generator) -> Iterator[None]:
    """A CPU kernel takes only the CPU's generators, so that one stands in for this."""
    own = torch.default_generator.get_state()
    torch.default_generator.set_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(own)


def _allocated(layout: Any, tensors: list[Tensor]) -> Any:
    if not isinstance(layout, Layout):
        return layout
    if layout.given is None:
        return torch.empty_strided(layout.shape, layout.stride, dtype=layout.dtype, device=GPU)
    given = tensors[layout.given]
    if given.shape != layout.shape:  # an `out` that had no size yet
        given.resize_(layout.shape).as_strided_(layout.shape, layout.stride)
    return given


def _is_among(tensor: Tensor, tensors: list[Tensor]) -> bool:
    return any(tensor is each for each in tensors)


def _is_affordable(tensors: list[Tensor], new: list[Tensor]) -> bool:
    """Each is small, or no larger than an argument of its dtype that has values already."""
    large = [each for each in (*tensors, *new) if not values.is_small(each.nbytes, each.dtype)]
    held = [(each.dtype, each.untyped_storage().nbytes()) for each in tensors if each.is_cuda]
    return all(
        any(dtype == each.dtype and size >= each.nbytes for dtype, size in held) for each in large
    )


def _fill(results: Any, computed: Any, tensors: list[Tensor]) -> None:
    if isinstance(results, list | tuple):
        for result, value in zip(results, computed, strict=False):
            _fill(result, value, tensors)
        return
    # The two devices' kernels may differ in what they keep for the backward pass.
    is_alike = isinstance(results, Tensor) and results.shape == getattr(computed, "shape", None)
    if is_alike and not _is_among(results, tensors):
        on_the_host(results).copy_(computed)
