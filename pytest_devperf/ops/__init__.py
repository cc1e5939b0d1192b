"""The operator catalogue: one record per operator, one file per family."""

from collections.abc import Iterable

from ..errors import InputError, unknown
from . import collectives, copies, elementwise, indexing, llm, matmul, rowwise
from .operator import Operator

_FAMILIES = elementwise, rowwise, indexing, matmul, copies, collectives
BUILT_IN: list[Operator] = [operator for family in _FAMILIES for operator in family.OPERATORS]


class Catalogue:
    """The built-in operators and the user's, by name."""

    def __init__(self, added: Iterable[Operator] = ()) -> None:
        self._operators: dict[str, Operator] = {}
        self._named = {_spelling(operator.name): operator for operator in llm.OPERATORS}
        for operator in (*BUILT_IN, *added):
            self.add(operator)

    def add(self, operator: Operator) -> None:
        if not isinstance(operator, Operator):
            raise InputError(f"expected a pytest_devperf.Operator, got {operator!r:.80}")
        if self._operators.setdefault(_spelling(operator.name), operator) is not operator:
            raise InputError(f"there is already an operator {operator.name!r}; pick another name")

    def find(self, name: object, named_sizes: bool = False) -> Operator:
        """One name may stand for two operators: one that takes shapes, and one with named sizes."""
        tables = (self._named, self._operators) if named_sizes else (self._operators, self._named)
        for table in tables:
            operator = table.get(_spelling(str(name)))
            if operator:
                return operator
        raise unknown("operator", name, {op.name for table in tables for op in table.values()})


def _spelling(name: str) -> str:
    """ByteMLPerf's releases differ in underscores: `layer_norm`, `all_reduce`, `indexadd`."""
    return name.strip().lower().replace("_", "").replace("-", "")
