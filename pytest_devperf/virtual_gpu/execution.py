"""Running one operator: on the CPU if all is small, and otherwise only as far as its shapes."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..compat.torch_operators import schema_of, tensors_among
from ..errors import CannotRun, first_line
from . import values
from .host import run_on_the_host
from .inner_copies import inner_copy, places_to_copy
from .listening import report_guessed_size, report_made_up_read
from .made_up import ValueMaker
from .refusals import Refusals
from .shapes import ResultLayout, key_of, layouts_of, mapped
from .values import HOST, Quality, on_the_host

_MOST_PLANS = 20_000  # of one operator; a long generation has ever new shapes
_ERRORS = RuntimeError, IndexError, ValueError, TypeError, AssertionError
_GIVE_A_FAKE = """it has no fake that gives its shapes. Tell its result's shape and its FLOPs, as in
    from torch.utils.flop_counter import register_flop_formula
    torch.library.register_fake("{name}")(lambda x, *rest: torch.empty_like(x))
    register_flop_formula(torch.ops.{path})(lambda x, *rest, out_shape: 2 * x.numel())"""


class _Plan(NamedTuple):
    """What follows from a call's shapes and dtypes alone."""

    layouts: Any
    device: torch.device
    copied: tuple[int, ...]  # the places of the arguments that the kernel copies first
    is_affordable: bool  # all its tensors are small enough to compute with


class VirtualKernel:
    """The virtual GPU's kernel for one of torch's operators."""

    def __init__(self, overload: Any) -> None:
        self._overload = overload
        self._schema = schema_of(overload)
        declared = overload._schema
        self._returns_nothing = not declared.returns
        self._is_in_place = self._schema.name.endswith("_")
        self._has_unknown_shape = torch.Tag.dynamic_output_shape in overload.tags
        self._refusals = Refusals(overload)
        self._maker = ValueMaker(overload)
        self._plans: dict[Any, _Plan] = {}  # a model's layers ask the same again and again
        self._tensor_places = []  # where torch has made a number of a tensor that stood for one
        if not torch._C._should_allow_numbers_as_tensors(self._schema.name):
            kinds = [str(argument.type) for argument in declared.arguments]
            self._tensor_places = [place for place, kind in enumerate(kinds) if kind == "Tensor"]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args, numbers = self._with_numbers_as_tensors(args)
        given = (*args, *kwargs.values()) if kwargs else args
        tensors = tensors_among(given)
        key = key_of(given, self._is_in_place), *kwargs
        plan = self._plans.get(key)
        if plan is None:
            self._refusals.require_one_device(tensors, numbers)
            self._refusals.require_support(tensors)
            try:
                layouts = (
                    None if self._returns_nothing else layouts_of(self._overload, args, kwargs)
                )
            except _ERRORS as error:
                return self._without_layouts(args, kwargs, tensors, error)
            plan = self._planned(key, layouts, args, kwargs, tensors)
        copies = [inner_copy(args[place]) for place in plan.copied]
        new: list[Tensor] = []
        results = mapped(lambda layout: _allocated(layout, tensors, plan.device, new), plan.layouts)
        del copies
        written = self._written(args, kwargs)
        if not self._computed(plan, args, kwargs, tensors, results, [*new, *written]):
            self._maker.make_up(args, kwargs, tensors, new, written)
        return results

    def _planned(
        self, key: Any, layouts: Any, args: Any, kwargs: Any, tensors: list[Tensor]
    ) -> _Plan:
        sizes = [(each.nbytes, each.dtype) for each in tensors]
        mapped(lambda each: sizes.append(each.size) if type(each) is ResultLayout else 0, layouts)
        is_affordable = all(values.is_small(*size) for size in sizes)
        self._refusals.require_arguments(args, kwargs)
        copied = places_to_copy(self._schema.name, args) if self._schema.namespace == "aten" else ()
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        self._plans[key] = _Plan(layouts, _device_of(tensors, kwargs), copied, is_affordable)
        return self._plans[key]

    def _computed(
        self,
        plan: _Plan,
        args: Any,
        kwargs: Any,
        tensors: list[Tensor],
        results: Any,
        outputs: list[Tensor],
    ) -> bool:
        """Whether the CPU's kernel has given the outputs their values."""
        if any(map(values.is_blank, tensors)):
            return False
        if not (plan.is_affordable or _is_no_larger(tensors, outputs)):
            return False
        quality = values.quality_of(tensors)
        try:
            computed = run_on_the_host(self._overload, args, kwargs)
        except _ERRORS as error:
            if self._refusals.is_shared(error, has_real_values=quality == Quality.REAL):
                raise
            return False
        _fill(results, computed, tensors)
        self._maker.mark_computed(outputs, quality)
        return True

    def _with_numbers_as_tensors(self, args: Any) -> tuple[Any, list[Tensor]]:
        places = [
            place
            for place in self._tensor_places
            if place < len(args) and isinstance(args[place], int | float | complex)
        ]
        if not places:
            return args, []
        given = list(args)
        for place in places:
            dtype = torch.result_type(tensors_among(args)[-1], args[place])
            given[place] = torch.tensor(args[place], dtype=dtype, device=HOST)
        return tuple(given), [given[place] for place in places]

    def _named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        return {**dict(zip(self._schema.arguments, args, strict=False)), **kwargs}

    def _written(self, args: Any, kwargs: Any) -> list[Tensor]:
        if not self._schema.written:
            return []
        named = self._named(args, kwargs)
        tensors = tensors_among([named.get(name) for name in self._schema.written])
        return [each for each in tensors if each.is_cuda]

    def _without_layouts(
        self, args: Any, kwargs: Any, tensors: list[Tensor], error: Exception
    ) -> Any:
        """Its meta kernel is missing, or has raised. Then the CPU's kernel has the last word."""
        needs_values = self._has_unknown_shape or "data-dependent" in str(error)
        is_refused = not (needs_values or _is_missing(error))
        if not all(map(values.materialize, tensors)):
            raise error if is_refused else self._cannot_run(needs_values) from None
        quality = values.quality_of(tensors)
        try:
            computed = run_on_the_host(self._overload, args, kwargs)
        except _ERRORS as own:
            if is_refused:
                raise error from None
            if not _is_missing(own):
                raise
            raise self._cannot_run(needs_values, first_line(own)) from None
        if quality != Quality.REAL and needs_values:
            report_made_up_read(is_guessed=False)  # what follows from a guessed size is told below
        has_a_least_size = self._named(args, kwargs).get("minlength")
        if quality == Quality.GUESSED and needs_values and not has_a_least_size:
            report_guessed_size()
        return self._moved(
            computed, self._written(args, kwargs), _device_of(tensors, kwargs), quality
        )

    def _cannot_run(self, needs_values: bool, cause: str = "") -> CannotRun:
        name = self._schema.full_name
        if needs_values and not cause:
            return CannotRun(name, "its shape depends on the values of a large tensor")
        if self._schema.namespace == "aten":
            return CannotRun(name, "torch has no meta kernel that gives its shape")
        return CannotRun(name, _GIVE_A_FAKE.format(name=name, path=name.replace("::", ".")))

    def _moved(
        self, computed: Any, written: list[Tensor], device: torch.device, quality: Quality
    ) -> Any:
        outs = iter(written)

        def moved(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            is_new = self._schema.returns_new
            result = torch.empty_like(value, device=device) if is_new else next(outs)
            on_the_host(result.resize_(value.shape)).copy_(value)
            values.mark(result, quality)
            return result

        return mapped(moved, computed)


kernel_of = functools.cache(VirtualKernel)


def _is_missing(error: Exception) -> bool:
    """Whether it says that there is no kernel at all."""
    lacks_a_dtype = "not implemented for" in str(error)
    lacks_a_fake = "no fake impl" in str(error)
    return lacks_a_fake or (isinstance(error, NotImplementedError) and not lacks_a_dtype)


def _device_of(tensors: list[Tensor], kwargs: Any) -> torch.device:
    """Without an index it is the current one."""
    own = (each.device for each in tensors if each.is_cuda)
    return kwargs.get("device") or next(own, torch.device("cuda"))


def _allocated(layout: Any, tensors: list[Tensor], device: torch.device, new: list[Tensor]) -> Any:
    if type(layout) is not ResultLayout:
        return layout
    if layout.given is None:
        new.append(
            torch.empty_strided(layout.shape, layout.stride, dtype=layout.dtype, device=device)
        )
        return new[-1]
    given = tensors[layout.given]
    if given.shape != layout.shape:  # an `out` that had no size yet
        given.resize_(layout.shape).as_strided_(layout.shape, layout.stride)
    return given


def _is_no_larger(tensors: list[Tensor], outputs: list[Tensor]) -> bool:
    """Whether each large one is no larger than an argument of its dtype that has values already."""
    large = [each for each in (*tensors, *outputs) if not values.is_small(each.nbytes, each.dtype)]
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
    if is_alike and not any(results is each for each in tensors):
        on_the_host(results).copy_(computed)
