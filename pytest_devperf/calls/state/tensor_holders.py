"""All that a tensor has beside its values, which are a matter for `regions.py`."""

from typing import Any

from ...compat.torch_internals import hook_tables, sparse_parts
from ..tensors import is_leaf
from .holders import ABSENT, WHOLE, Content, Holder, Table, ViewLayout


class TensorView(Holder):
    """A tensor's storage, shape and strides."""

    def read(self) -> Content:
        tensor = self.target
        parts = sparse_parts(tensor) or [tensor]
        key = [(part.data_ptr(), part.shape, part.stride(), part.dtype) for part in parts]
        return {WHOLE: ViewLayout(key, tensor.data)}

    def write(self, key: Any, value: Any) -> None:
        self.target.data = value.view


class Gradient(Holder):
    """Which tensor its `.grad` is."""

    def read(self) -> Content:
        return {"grad": self.target.grad}

    def write(self, key: Any, value: Any) -> None:
        self.target.grad = value


class TensorAttributes(Holder):
    """`requires_grad`, and what is attached to it. Private names belong to FSDP and the like."""

    def read(self) -> Content:
        tensor = self.target
        content = {name: value for name, value in vars(tensor).items() if not name.startswith("_")}
        content["requires_grad"] = is_leaf(tensor) and tensor.requires_grad
        return content

    def write(self, key: Any, value: Any) -> None:
        if value is ABSENT:
            vars(self.target).pop(key, None)
        else:
            setattr(self.target, key, value)


class Hooks(Table):
    """Those of its backward pass, each by its table and its handle."""

    def read(self) -> Content:
        tables = enumerate(hook_tables(self.target))
        return {(index, key): hook for index, table in tables for key, hook in table.items()}

    def write(self, key: Any, value: Any) -> None:
        index, handle = key
        table = hook_tables(self.target)[index]
        if value is ABSENT:
            table.pop(handle, None)
        else:
            table[handle] = value

    def path_of(self, key: Any) -> str:
        return super().path_of("hooks")
