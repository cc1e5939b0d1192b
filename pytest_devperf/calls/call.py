"""A callable with its arguments."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from ..compat.torch_internals import tree_leaves
from .tensors import captured_tensors, graph_leaves, owned_tensors, tensors_in

Setup = Callable[[], object] | None  # runs untimed before each call


@dataclass(frozen=True)
class Call:
    """A call that can be repeated, and the tensors that it can reach."""

    fn: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    setup: Setup = None
    also_uses: Any = ()  # tensors and functions that `fn` reaches in ways that can't be seen
    wraps: Any = None  # the user's callable, if `fn` is an adapter of ours

    def without_partial(self) -> "Call":
        """The same call, with the arguments of a `functools.partial` in plain sight."""
        if type(self.fn) is not functools.partial:
            return self
        args = (*self.fn.args, *self.args)
        kwargs = self.fn.keywords | self.kwargs
        return replace(self, fn=self.fn.func, args=args, kwargs=kwargs).without_partial()

    def prepare(self) -> None:
        if self.setup:
            self.setup()

    def invoke(self) -> Any:
        return self.fn(*self.args, **self.kwargs)

    def forget_parameters(self) -> None:
        """Look for them again: a lazy module has none until it has been called."""
        for name in ("owned", "captured"):
            vars(self).pop(name, None)

    @functools.cached_property
    def arguments(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    @functools.cached_property
    def inputs(self) -> list[Tensor]:
        """The tensor arguments but `out=`, after the tensor of a method such as `x.add_`."""
        named = {name: value for name, value in self.kwargs.items() if name != "out"}
        return tensors_in((getattr(self.fn, "__self__", None), self.args, named))

    @functools.cached_property
    def owned(self) -> list[Tensor]:
        """Parameters and buffers of the modules that are called or passed."""
        return list(owned_tensors((self.fn, self.args, self.kwargs)))

    @functools.cached_property
    def captured(self) -> list[Tensor]:
        """What the callable reaches by itself, and what a backward pass would."""
        found = [*captured_tensors(self.fn), *tensors_in(self.also_uses)]
        for other in filter(callable, tree_leaves(self.also_uses)):
            found += (*captured_tensors(other), *owned_tensors(other))
        return [*found, *graph_leaves([*found, *self.arguments])]
