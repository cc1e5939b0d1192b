"""Workloads that name one operator and list its shapes, in any of ByteMLPerf's three ways."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ...records.dtypes import dtype_name
from .. import Catalogue
from ..problem import Problem
from .document import Node
from .expansion import Expansion, count_crossed

_SHAPE_KEYS = ("input_shape_groups", "input_shape_list", "m/n/k")
_KEYS = ("operator", "dtype", "group", "iterations", "batch_size", *_SHAPE_KEYS)
_GEMM_KEYS = ("batch_size", "batch", "gemm_group", "m", "k", "n", "mn", "mk", "kn")

_Shapes = Iterator[Any]
_Fields = Mapping[str, Node]


def read_problems(root: Node, catalogue: Catalogue) -> Iterator[Problem]:
    if "mnk_choices" in root.fields():
        raise root.error(
            "MNK_choices asks for random problems, which can't be compared with a baseline; "
            "list them under input_shape_list"
        )
    fields = root.fields(_KEYS)
    if "operator" not in fields:
        raise root.error("expected an 'operator' or a 'cases' key; is this a workload file?")
    with fields["operator"].blamed():
        operator = catalogue.find(fields["operator"].value)
    dtypes = [_dtype(node) for node in fields.get("dtype", Node("float32")).items()]
    groups = fields.get("group", Node(1)).sizes()
    sources = _sources(root, fields, Expansion(len(dtypes) * len(groups)))
    shapes = [(node, shape) for node, source in sources for shape in source]
    for group, dtype, (node, shape) in itertools.product(groups, dtypes, shapes):
        with node.blamed():
            problem = operator.problem(shape, dtype, {}, group)
        yield problem


def _dtype(node: Node) -> str:
    with node.blamed():
        return dtype_name(node.value)


def _sources(root: Node, fields: _Fields, expansion: Expansion) -> list[tuple[Node, _Shapes]]:
    given = [key for key in _SHAPE_KEYS if key in fields]
    if len(given) != 1:
        raise root.error("expected exactly one of input_shape_groups, input_shape_list and M/N/K")
    node = fields[given[0]]
    if given == ["m/n/k"]:
        # Despite the key's name, ByteMLPerf reads each triple as M, K, N.
        axes = {"mkn": node} | {key: fields[key] for key in fields.keys() & {"batch_size"}}
        return [(node, _gemm_shapes(node, axes, expansion))]
    if "batch_size" in fields:
        raise fields["batch_size"].error("here it goes only with M/N/K; move or remove it")
    if given == ["input_shape_list"]:
        numbers = str(node.value).count(",") + 1
        expansion.cross(node, [node.items()], dimensions=numbers // len(node.items()))
        if not any(isinstance(entry.value, list) for entry in node.items()):
            return [(node, iter([node.value]))]  # one bare shape
        return [(entry, iter([entry.value])) for entry in node.items()]
    return [(group, _group_shapes(group, expansion)) for group in node.items()]


def _group_shapes(group: Node, expansion: Expansion) -> _Shapes:
    fields = group.fields(("inputs", *_GEMM_KEYS))
    if "inputs" not in fields:
        return _gemm_shapes(group, fields, expansion)
    if len(fields) > 1:
        raise group.error("'inputs' can't be combined with other keys; use one group for each")
    tensors = [[axis.sizes() for axis in tensor.items()] for tensor in fields["inputs"].items()]
    counts = list(map(count_crossed, tensors))
    shapes = expansion.cross(group, tensors[0], dimensions=sum(map(len, tensors)))
    if len(set(counts)) > 1:
        raise fields["inputs"].error(
            f"tensors are paired shape by shape, but they have {counts} shapes; give each as many"
        )
    return zip(shapes, *(itertools.product(*axes) for axes in tensors[1:]), strict=True)


def _gemm_shapes(group: Node, fields: _Fields, expansion: Expansion) -> _Shapes:
    grouped = "gemm_group" in fields
    if fields.keys() == {"gemm_group", "kn"}:
        return _listed_groups(group, fields, expansion)
    factors = fields["gemm_group"].sizes() if grouped else []
    keys = ("batch_size", "batch", "m", "mn", "mk", "mkn", "k", "kn", "n")
    names = {key: {"batch_size": "b", "batch": "m"}.get(key, key) for key in keys if key in fields}
    letters = "".join(names.values())
    if sorted(letters.replace("b", "")) != ["k", "m", "n"] or grouped != ("batch" in fields):
        raise group.error(
            "expected 'inputs'; or M, K and N once each, alone or paired as MN, MK or KN; "
            "or gemm_group with KN, and with or without batch"
        )
    axes = [
        [[item.size() for item in entry] for entry in fields[key].tuples(len(name))]
        if len(name) > 1
        else [[size] for size in fields[key].sizes()]
        for key, name in names.items()
    ]

    def shapes(choice: tuple[list[int], ...]) -> Any:
        size = dict(zip(letters, (value for part in choice for value in part), strict=True))
        lead = [size["b"]] if "b" in size else []
        m = size["m"]
        k = size["k"]
        n = size["n"]
        pairs = [[[*lead, factor * m, k], [*lead, k, n]] for factor in factors or [1]]
        return pairs if grouped else pairs[0]

    return map(shapes, expansion.cross(group, axes, dimensions=4 * len(factors)))


def _listed_groups(group: Node, fields: _Fields, expansion: Expansion) -> _Shapes:
    """Each inner list of `gemm_group` holds one case's M values."""
    node = fields["gemm_group"]
    nested = any(isinstance(item.value, list) for item in node.items())
    rows = [each.sizes() for each in (node.items() if nested else [node])]
    widths = [[item.size() for item in pair] for pair in fields["kn"].tuples(2)]
    crossed = expansion.cross(group, [rows, widths], dimensions=4 * max(map(len, rows)))
    return ([[[m, k], [k, n]] for m in own] for own, (k, n) in crossed)
