"""The operator catalogue: one record per operator, one file per family."""

from collections.abc import Iterable

from ..errors import InputError, unknown
from . import collectives, copies, elementwise, indexing, matmul, rowwise
from .operator import Operator

_FAMILIES = elementwise, rowwise, indexing, matmul, copies, collectives
BUILT_IN: list[Operator] = [operator for family in _FAMILIES for operator in family.OPERATORS]


class Catalogue:
    """The built-in operators and the user's, by name."""

    def __init__(self, added: Iterable[Operator] = ()) -> None:
        self._operators: dict[str, Operator] = {}
        for operator in (*BUILT_IN, *added):
            self.add(operator)

    def add(self, operator: Operator) -> None:
        if not isinstance(operator, Operator):
            raise InputError(f"expected a pytest_devperf.Operator, got {operator!r:.80}")
        if self._operators.setdefault(_spelling(operator.name), operator) is not operator:
            raise InputError(f"there is already an operator {operator.name!r}; pick another name")

    def find(self, name: object) -> Operator:
        try:
            return self._operators[_spelling(str(name))]
        except KeyError:
            raise unknown("operator", name, (op.name for op in self._operators.values())) from None


def _spelling(name: str) -> str:
    """ByteMLPerf's releases differ in underscores: `layer_norm`, `all_reduce`, `indexadd`."""
    return name.strip().lower().replace("_", "").replace("-", "")
