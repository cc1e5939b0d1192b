"""ByteMLPerf's LLM operators, whose tensors follow from named sizes."""

from . import attention, cache_updates, experts, products, tokenwise

_FAMILIES = attention, cache_updates, products, experts, tokenwise
OPERATORS = [operator for family in _FAMILIES for operator in family.OPERATORS]
