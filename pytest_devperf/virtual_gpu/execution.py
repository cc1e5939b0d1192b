"""Running one operator: on the CPU if all is small, and otherwise on samples or not at all."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..compat.torch_operators import schema_of, tensors_among
from ..errors import CannotRun, first_line
from . import values
from .listening import report_guessed_size, report_made_up_read
from .reductions import REDUCTIONS, reduced
from .shapes import ResultLayout, layouts_of, mapped
from .values import HOST, SAMPLE_LENGTH, Quality, on_the_host

GPU = torch.device("cuda", 0)

# Their last result holds indices along one dimension of their first argument.
_CHOOSING = {"topk", "sort", "argmax", "argmin", "max", "min", "multinomial", "kthvalue", "median"}
# They work element by element, though torch doesn't tag them so.
_ELEMENTWISE = {"fill_", "zero_", "masked_fill_", "uniform_", "normal_", "random_", "bernoulli_"}
_ELEMENTWISE |= {"exponential_", "log_normal_", "geometric_", "cauchy_"}
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_NEEDS_ONE_DEVICE = {"mm", "addmm", "bmm", "baddbmm", "cat", "convolution", "index_select"}


class VirtualKernel:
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
        self._is_elementwise = is_pointwise or self._schema.name in _ELEMENTWISE
        self._returns_indices = self._schema.name in _CHOOSING and (
            len(declared.returns) > 1 or self._schema.name not in ("max", "min", "median")
        )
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
        quality = values.quality_of(tensors)
        has_values = not any(map(values.is_blank, tensors))
        try:
            layouts = self._layouts(args, kwargs)
        except RuntimeError as error:
            if not (self._has_unknown_shape or isinstance(error, NotImplementedError)):
                raise
            self._require_values(has_values)
            return self._without_layouts(args, kwargs, quality, error)
        results = mapped(lambda layout: _allocated(layout, tensors), layouts)
        new = [each for each in tensors_among(results) if not _is_among(each, tensors)]
        written = self._written(args, kwargs)
        outputs = [*new, *written]
        # The CPU lacks some kernels, and refuses some made-up values.
        with contextlib.suppress(RuntimeError, IndexError):
            if has_values and _is_affordable(tensors, new):
                _fill(results, self._on_the_cpu(args, kwargs), tensors)
                self._mark_computed(outputs, quality)
                return results
            if self._is_elementwise and len(outputs) == 1 and outputs[0].numel():
                self._run_on_samples(args, kwargs, tensors, outputs[0])
                return results
        self._make_up(args, kwargs, new, quality)
        for each in written:
            values.mark_unknown(each)
        return results

    def _mark_computed(self, outputs: list[Tensor], quality: Quality) -> None:
        for each in outputs:
            is_an_index = self._returns_indices and each is outputs[-1]
            own = min(quality, Quality.TYPICAL) if is_an_index else quality
            if own == Quality.GUESSED:
                self._make_plausible(on_the_host(each))
            values.mark(each, own)

    def _make_plausible(self, guessed: Tensor) -> None:
        """Guesses are finite, and a comparison of them holds everywhere if it holds anywhere."""
        if self._schema.name in _COMPARISONS:
            guessed.fill_(guessed.any())
        elif self._schema.name == "all":
            guessed.fill_(True)  # so that checks pass
        elif guessed.is_floating_point() and guessed.element_size() > 1:
            guessed.nan_to_num_(nan=0.5)

    def _run_on_samples(
        self, args: Any, kwargs: Any, tensors: list[Tensor], output: Tensor
    ) -> None:
        def sampled(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            sample = values.sample_of(value, output.shape)
            if not value.dim():  # it takes no part in choosing the result's dtype
                sample = sample[0]
            return sample.clone() if value is output else sample

        own_args = mapped(sampled, args)
        own_kwargs = {name: mapped(sampled, value) for name, value in kwargs.items()}
        is_a_fill = self._schema.name in _ELEMENTWISE and self._schema.name != "masked_fill_"
        is_read = not (is_a_fill or self._schema.outs)
        quality = values.quality_of(each for each in tensors if is_read or each is not output)
        if self._is_random and len(tensors) == 1 and output.dim():
            sample = self._shuffled_draws(own_args, own_kwargs)
        else:
            sample = self._on_the_cpu(own_args, own_kwargs)
        if not sample.dim():
            sample = sample.repeat(SAMPLE_LENGTH)
        if quality == Quality.GUESSED:
            self._make_plausible(sample)
        elif self._schema.name in _COMPARISONS and not sample.any():
            quality = Quality.GUESSED  # it may hold for too few values for the sample to have one
        values.assign(output, sample, max(quality, Quality.TYPICAL))

    def _shuffled_draws(self, args: Any, kwargs: Any) -> Tensor:
        """Always the same draws, so that a mask's share doesn't depend on the seed."""
        with _drawing_from(torch.Generator().manual_seed(0)):
            draws: Tensor = self._overload(*_for_the_cpu(args), **_named_for_the_cpu(kwargs))
        with _drawing_from(_generator_among(args, kwargs)):
            return draws[torch.randperm(SAMPLE_LENGTH, device=HOST)]

    def _make_up(self, args: Any, kwargs: Any, new: list[Tensor], quality: Quality) -> None:
        name = self._schema.name
        for each in new:
            if not each.numel():
                continue
            if self._returns_indices and each is new[-1] and args[0].dim():
                values.spread_indices(each, self._choices(args, kwargs))
            elif name in REDUCTIONS and args[0].numel() and _has_arithmetic(args[0]):
                length = args[0].numel() // each.numel()
                sample = reduced(name, values.sample_of(args[0]), length, each)
                if quality == Quality.GUESSED:
                    self._make_plausible(sample)
                values.assign(each, sample, max(quality, Quality.TYPICAL))
            else:
                values.guess(each)

    def _at_tensor_places(self, args: Any) -> list[Any]:
        return [args[place] for place in self._tensor_places if place < len(args)]

    def _with_tensors(self, args: Any, tensors: list[Tensor]) -> Any:
        given = list(args)
        for place, value in zip(self._tensor_places, self._at_tensor_places(args), strict=False):
            if isinstance(value, int | float | complex):
                dtype = torch.result_type(tensors[-1], value)
                given[place] = torch.tensor(value, dtype=dtype, device=HOST)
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
        dim = self._named(args, kwargs).get("dim", None if "arg" in self._schema.name else -1)
        return int(args[0].numel() if dim is None else args[0].shape[dim])

    def _require_values(self, has_values: bool) -> None:
        name = self._schema.full_name
        if not has_values and self._has_unknown_shape:
            raise CannotRun(name, "its shape depends on the values of a large tensor") from None
        if not has_values:
            raise CannotRun(name, "torch has no meta kernel that gives its shape") from None

    def _without_layouts(
        self, args: Any, kwargs: Any, quality: Quality, error: RuntimeError
    ) -> Any:
        """Only running it tells its shapes."""
        name = self._schema.full_name
        try:
            computed = self._on_the_cpu(args, kwargs)
        except NotImplementedError:
            raise CannotRun(name, f"it has no meta or CPU kernel: {first_line(error)}") from None
        if quality != Quality.REAL and self._has_unknown_shape:
            report_made_up_read(is_guessed=False)  # what follows from a guessed size is told below
        if quality == Quality.GUESSED and self._has_unknown_shape:
            self._report_unless_largest(args, kwargs, computed)
        outs = iter(self._written(args, kwargs))

        def moved(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            result = torch.empty_like(value, device=GPU) if self._schema.returns_new else next(outs)
            on_the_host(result.resize_(value.shape)).copy_(value)
            values.mark(result, quality)
            return result

        return mapped(moved, computed)

    def _report_unless_largest(self, args: Any, kwargs: Any, computed: Any) -> None:
        """A guessed mask that selects anything selects all that it could."""
        selects = self._schema.name == "nonzero" and len(computed)
        if not (selects or self._named(args, kwargs).get("minlength")):
            report_guessed_size()

    def _on_the_cpu(self, args: Any, kwargs: Any) -> Any:
        if not self._is_random:
            return self._overload(*_for_the_cpu(args), **_named_for_the_cpu(kwargs))
        with _drawing_from(_generator_among(args, kwargs)):
            return self._overload(*_for_the_cpu(args), **_named_for_the_cpu(kwargs))


def _generator_among(args: Any, kwargs: Any) -> torch.Generator:
    given = (each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator))
    return next(given, torch.cuda.default_generators[0])


def _has_arithmetic(tensor: Tensor) -> bool:
    is_narrow = tensor.is_floating_point() and tensor.element_size() == 1
    return not (is_narrow or tensor.is_complex())


def _for_the_cpu(given: Any) -> Any:
    return mapped(_one_for_the_cpu, given)


def _named_for_the_cpu(named: dict[str, Any]) -> dict[str, Any]:
    return {name: _for_the_cpu(value) for name, value in named.items()}


def _one_for_the_cpu(value: Any) -> Any:
    if isinstance(value, Tensor):
        return on_the_host(value)
    if isinstance(value, torch.device):
        return HOST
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
    if not isinstance(layout, ResultLayout):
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
