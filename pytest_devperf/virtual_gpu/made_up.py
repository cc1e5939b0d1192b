"""Making up the values of an operator's results, where it isn't run in full."""

import itertools
from typing import Any

import torch
from torch import Tensor

from ..compat.torch_operators import schema_of, tensors_among
from . import host, values
from .reductions import REDUCTIONS, reduced
from .shapes import mapped
from .values import HOST, SAMPLE_LENGTH, Quality

# Their last result holds indices along one dimension of their first argument.
_CHOOSING = {"topk", "sort", "argmax", "argmin", "max", "min", "multinomial", "kthvalue", "median"}
_FILLS = {"fill_", "zero_", "uniform_", "normal_", "random_", "bernoulli_", "exponential_"}
_FILLS |= {"log_normal_", "geometric_", "cauchy_"}
# Their result holds values of their first argument, in other places.
_MOVING = {"cat", "index", "index_select", "gather", "take", "flip", "roll"}
_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_MOST_REMEMBERED = 2048  # samples; a model's step has a few hundred, and each takes some KiB

_remembered: dict[Any, tuple[Any, Tensor]] = {}  # with the arguments, so that their ids stay theirs


class ValueMaker:
    """Knows what one operator's results would be like."""

    def __init__(self, overload: Any) -> None:
        self._overload = overload
        self._schema = schema_of(overload)
        self._name = self._schema.name
        self._is_random = torch.Tag.nondeterministic_seeded in overload.tags
        is_pointwise = torch.Tag.pointwise in overload.tags or self._name == "masked_fill_"
        self._is_elementwise = is_pointwise or self._name in _FILLS
        has_values_alone = self._name in ("max", "min", "median")
        self._returns_indices = self._name in _CHOOSING and (
            len(overload._schema.returns) > 1 or not has_values_alone
        )

    def mark_computed(self, outputs: list[Tensor], quality: Quality) -> None:
        """For those that the CPU's kernel has written."""
        for each in outputs:
            is_an_index = self._returns_indices and each is outputs[-1]
            own = min(quality, Quality.TYPICAL) if is_an_index else quality
            if own == Quality.GUESSED:
                own = self._made_plausible(values.on_the_host(each), own)
            values.mark(each, own)

    def make_up(
        self,
        args: Any,
        kwargs: Any,
        tensors: list[Tensor],
        new: list[Tensor],
        written: list[Tensor],
    ) -> None:
        outputs = [*new, *written]
        if self._is_elementwise and len(outputs) == 1 and outputs[0].numel():
            try:
                if self._ran_on_samples(args, kwargs, tensors, outputs[0]):
                    return
            except RuntimeError:
                pass  # the CPU lacks its kernel, or refuses the made-up values
        for each in new:
            self._make_up_result(args, kwargs, each, is_last=each is new[-1])
        for each in written:
            values.mark_unknown(each)

    def _made_plausible(self, made_up: Tensor, quality: Quality) -> Quality:
        """Guesses are finite, and a comparison of them holds everywhere if it holds anywhere."""
        if self._name in _COMPARISONS and quality == Quality.GUESSED:
            made_up.fill_(made_up.any())
        elif self._name in _COMPARISONS and not made_up.any():
            return Quality.GUESSED  # it may hold for too few values for the sample to have one
        elif self._name == "all" and quality == Quality.GUESSED:
            made_up.fill_(True)  # so that checks pass
        elif quality == Quality.GUESSED and values.is_wide_float(made_up.dtype):
            made_up.nan_to_num_(nan=0.5)
        return max(quality, Quality.TYPICAL)

    def _ran_on_samples(
        self, args: Any, kwargs: Any, tensors: list[Tensor], output: Tensor
    ) -> bool:
        overwrites = self._name in _FILLS or self._schema.outs
        read = [each for each in tensors if not (overwrites and each is output)]
        quality = _quality_from(read, output)
        reads_guesses = quality == Quality.GUESSED
        is_a_guess = reads_guesses and output.is_floating_point()
        if is_a_guess and not all(map(values.is_blank, tensors)):
            return False  # sampling the others would take long, and it would still be a guess

        def sampled(value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            sample = values.sample_of(value, output.shape)
            return sample if value.dim() else sample[0]  # which has no say in the result's dtype

        own_args = mapped(sampled, args)
        own_kwargs = {name: mapped(sampled, value) for name, value in kwargs.items()}
        if is_a_guess and not self._is_random:
            sample = self._remembered_guess(own_args, own_kwargs)
        else:
            sample = self._sample(own_args, own_kwargs, is_alone=len(tensors) == 1)
            quality = self._made_plausible(sample, quality)
        values.assign(output, sample, quality)
        if quality == Quality.GUESSED and not reads_guesses:
            values.mark_rare(output)
        return True

    def _remembered_guess(self, args: Any, kwargs: Any) -> Tensor:
        """Each step of a model makes the same samples of the same samples."""
        given = (*args, *kwargs.values())
        key = self._overload, *(id(each) if type(each) is Tensor else each for each in given)
        if key not in _remembered:
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            sample = self._sample(args, kwargs, is_alone=False)
            self._made_plausible(sample, Quality.GUESSED)
            _remembered[key] = given, sample
        return _remembered[key][1]

    def _sample(self, args: Any, kwargs: Any, is_alone: bool) -> Tensor:
        if self._schema.written:  # samples are shared
            args = mapped(_copied, args)
            kwargs = {name: _copied(value) for name, value in kwargs.items()}
        if self._is_random and is_alone and args[0].dim():
            return self._shuffled_draws(args, kwargs)
        sample: Tensor = host.run_on_the_host(self._overload, args, kwargs)
        return sample if sample.dim() else sample.repeat(SAMPLE_LENGTH)

    def _shuffled_draws(self, args: Any, kwargs: Any) -> Tensor:
        """Always the same draws, so that a mask's share doesn't depend on the seed."""
        with host.seeded(0):
            draws: Tensor = host.run_with_the_hosts_generator(self._overload, args, kwargs)
        with host.drawing_from(host.generator_among(args, kwargs)):
            return draws[torch.randperm(SAMPLE_LENGTH, device=HOST)]

    def _make_up_result(self, args: Any, kwargs: Any, result: Tensor, is_last: bool) -> None:
        if not result.numel():
            return
        if self._returns_indices and is_last and args[0].dim():
            values.spread_indices(result, self._choices(args, kwargs))
        elif self._name in REDUCTIONS and _is_worth_reducing(args[0], result):
            source = args[0]
            length = source.numel() // result.numel()
            sample = reduced(self._name, values.sample_of(source), length, result)
            quality = self._made_plausible(sample, values.quality_of([source]))
            values.assign(result, sample, quality)
        elif self._name in _MOVING:
            _draw_from(tensors_among(args[0]), result)
        else:
            values.guess(result)

    def _choices(self, args: Any, kwargs: Any) -> int:
        named = dict(zip(self._schema.arguments, args, strict=False)) | kwargs
        dim = named.get("dim", None if "arg" in self._name else -1)
        return int(args[0].numel() if dim is None else args[0].shape[dim])


def _draw_from(sources: list[Tensor], result: Tensor) -> None:
    """Each source has its share of the sample."""
    sources = [each for each in sources if each.numel()]
    quality = max(values.quality_of(sources), Quality.TYPICAL)
    is_a_guess = quality == Quality.GUESSED and result.is_floating_point()
    if is_a_guess or not sources or any(each.dtype != result.dtype for each in sources):
        values.guess(result)
        return
    sizes = list(itertools.accumulate((each.numel() for each in sources), initial=0))
    borders = [size * SAMPLE_LENGTH // sizes[-1] for size in sizes]
    shares = zip(sources, itertools.pairwise(borders), strict=True)
    parts = [values.sample_of(source)[start:end] for source, (start, end) in shares]
    values.assign(result, torch.cat(parts), quality)


def _quality_from(read: list[Tensor], output: Tensor) -> Quality:
    """A mask only chooses among floats, which keep their range whatever it holds."""
    quality = values.quality_of(read)
    floats = [each for each in read if each.dtype != torch.bool]
    if floats and output.is_floating_point():
        return max(values.quality_of(floats), min(quality, Quality.TYPICAL))
    return quality


def _copied(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value


def _is_worth_reducing(source: Tensor, result: Tensor) -> bool:
    """Of guesses, only a single number is likely to be read."""
    if not source.numel() or source.is_complex():
        return False
    if not source.is_floating_point():
        return True
    is_a_guess = values.quality_of([source]) == Quality.GUESSED
    return values.is_wide_float(source.dtype) and not (is_a_guess and result.dim())
