"""Workloads of the form `{"cases": [...]}`, whose operator is the file's name."""

from collections.abc import Iterator
from typing import Any

from ...errors import InputError
from ...units import parse_dimension
from ..operator import Operator
from ..problem import Problem, Shapes
from .document import Node
from .expansion import Expansion, axes_of

_COMMON_KEYS = ("arg_type", "dtype", "world_size")
_SIZE_KEYS = ("batch_size", "dim_size", "src_batch_size", "dst_batch_size", "m", "k", "n")


def read_problems(root: Node, operator: Operator) -> Iterator[Problem]:
    expansion = Expansion()
    known = {*_COMMON_KEYS, *_SIZE_KEYS, *(name.lower() for name in operator.params)}
    entries = root.fields(["cases"])["cases"].items()
    choices = [expansion.cross(entry, axes_of(entry, known)) for entry in entries]
    for entry, combinations in zip(entries, choices, strict=True):
        for combination in combinations:
            with entry.blamed():
                problem = _problem(operator, {k: v for part in combination for k, v in part})
            yield problem


def _problem(operator: Operator, values: dict[str, Any]) -> Problem:
    arg_type = values.pop("arg_type", "default")
    if str(arg_type).lower() != "default":
        raise InputError(f"arg_type {arg_type!r} is not supported; only 'default' is")
    dtype = values.pop("dtype", "float32")
    group = values.pop("world_size", 1)
    params = {name: values.pop(name.lower()) for name in operator.params if name.lower() in values}
    sizes = {}
    for name, value in values.items():
        with Node(value, name).blamed():
            sizes[name] = parse_dimension(value)
    return operator.problem(_shapes(operator, sizes), dtype, params, group)


def _shapes(operator: Operator, sizes: dict[str, int]) -> Shapes:
    if sizes.keys() - {"batch_size"} == {"m", "k", "n"}:
        lead = (sizes["batch_size"],) if "batch_size" in sizes else ()
        return (*lead, sizes["m"], sizes["k"]), (*lead, sizes["k"], sizes["n"])
    if operator.name.endswith(("gemm", "gemv")):
        raise InputError(f"{operator.name} needs M, K and N, got {', '.join(sizes) or 'none'}")
    if sizes.keys() == {"batch_size", "dim_size"}:
        return operator.layout.of_size(sizes["batch_size"], sizes["dim_size"])
    if sizes.keys() == {"src_batch_size", "dst_batch_size", "dim_size"}:
        source = sizes["src_batch_size"], sizes["dim_size"]
        destination = sizes["dst_batch_size"], sizes["dim_size"]
        if operator.name == "index_add":
            return destination, source
        if operator.name in ("index_select", "embedding"):
            return source, destination[:1]
        if source != destination:
            raise InputError(f"{operator.name} needs equal src_batch_size and dst_batch_size")
        return operator.layout.of_size(*source)
    raise InputError(
        "expected dim_size with batch_size, or with src_batch_size and dst_batch_size; "
        f"got {', '.join(sizes) or 'no sizes'}"
    )
