"""Workloads of the form `{"flash_attention": [...], ...}`, whose entries have named sizes."""

import itertools
from collections.abc import Iterator
from typing import Any

from ...errors import InputError, blaming, unknown
from ...units import parse_dimension
from .. import Catalogue
from ..llm.named import NamedOperator
from ..llm.parameters import PER_SEQUENCE
from ..operator import Operator
from ..problem import Problem
from .document import Node
from .expansion import Expansion, axes_of

_ARG_TYPES = "llm", "batch_llm"
_ROWS_AND_COLUMNS = "num_tokens", "hidden_size"


def is_its_form(root: Node) -> bool:
    """Whether some key has entries, and none belongs to the older formats."""
    fields = root.fields()
    older = fields.keys() & {"operator", "cases", "input_shape_groups", "input_shape_list", "dtype"}
    values = (node.value for node in fields.values())
    entries = (each for v in values for each in (v if isinstance(v, list) else [v]))
    return not older and any(isinstance(entry, dict) for entry in entries)


def read_problems(root: Node, catalogue: Catalogue) -> Iterator[Problem]:
    expansion = Expansion()
    crossed = []
    for name, node in root.fields().items():
        with node.blamed():
            operator = catalogue.find(name, named_sizes=True)
        sizes = () if isinstance(operator, NamedOperator) else _ROWS_AND_COLUMNS
        known = {"arg_type", "dtype", "world_size", *sizes, *operator.params}
        for entry in node.items():
            axes = axes_of(entry, known, whole=PER_SEQUENCE)
            crossed.append((operator, entry, expansion.cross(entry, axes)))
    for operator, entry, combinations in crossed:
        with entry.blamed():
            yield from [_problem(operator, dict(itertools.chain(*each))) for each in combinations]


def _problem(operator: Operator, values: dict[str, Any]) -> Problem:
    arg_type = values.pop("arg_type", "llm")
    if str(arg_type).strip().lower() not in _ARG_TYPES:
        raise unknown("arg_type", arg_type, _ARG_TYPES)
    dtype = values.pop("dtype", operator.dtypes[0])
    group = _size("world_size", values.pop("world_size", 1))
    if isinstance(operator, NamedOperator):
        return operator.problem((), dtype, values, group)
    missing = [name for name in _ROWS_AND_COLUMNS if name not in values]
    if missing:
        raise InputError(f"{operator.name} needs {' and '.join(missing)}")
    rows, columns = (_size(name, values.pop(name)) for name in _ROWS_AND_COLUMNS)
    return operator.problem(operator.layout.of_size(rows, columns), dtype, values, group)


def _size(name: str, value: Any) -> int:
    with blaming(name):
        return parse_dimension(value)
