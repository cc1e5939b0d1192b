"""Running the integer part of one program: its addresses, its masks and its control flow."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .buffers import KernelBuffer
from .costs import costs_of
from .integers import Function, Pointer, function_of
from .ir import IrBlock, IrFunction, Region, Statement, entry_of
from .loops import Loop, advanced, forgotten, loop_of, strata
from .memory_statements import Descriptor, KernelMemory
from .tally import Tally

Values = dict[str, Any]

_FEW_ROUNDS = 4  # a loop with no more is run in full
_ROUNDS_THAT_STEER = 64  # and so is one with no more, whose values may steer what it does
_MOST_STATEMENTS = 2_000_000  # for a `while`, whose rounds can't be sampled
_ENDINGS = "scf.yield", "scf.condition", "tt.return", "tt.reduce.return", "tt.scan.return"
_HARMLESS = re.compile(r"tt\.(print|assert)|.*(prefetch|fence|barrier)")
_BY_DESCRIPTOR = re.compile(r"tt\.descriptor_|ttng\.async_tma_(copy|reduce|gather|scatter)")


class Uncountable(Exception):
    def __init__(self, statement: Statement, cause: str) -> None:
        super().__init__(cause)
        self.line = statement.line


class Interpreter:
    """If it `writes`, it runs every round of each loop, and stores the integers that it knows."""

    def __init__(
        self,
        functions: dict[str, IrFunction],
        grid: Sequence[int],
        buffers: list[KernelBuffer],
        writes: bool = False,
    ) -> None:
        self.tally = Tally()
        self.memory = KernelMemory(self.tally, buffers, writes)
        self.statements = 0  # that it has run
        self.has_forgotten = False  # integers that running every round would have given
        self.has_run: set[IrBlock] = set()
        self._functions = functions
        self._grid = grid
        self._writes = writes
        self._program: Sequence[int] = ()
        self._plans: dict[IrBlock, list[Callable[[Values], None]]] = {}

    def run(self, program: Sequence[int], arguments: list[Any], weight: float) -> None:
        self._program = program
        self.tally.weight = weight
        self.tally.is_exact = True
        self._call(next(iter(self._functions.values())), arguments)

    def _call(self, function: IrFunction, arguments: Sequence[Any]) -> list[Any]:
        names = (name for name, _ in function.parameters)
        return self._region(function.body, dict(zip(names, arguments, strict=True)))

    def _region(self, region: Region, values: Values, arguments: Sequence[Any] = ()) -> list[Any]:
        """Returns what it yields."""
        block = entry_of(region)
        while True:
            values.update(zip(block.arguments, arguments, strict=False))
            self._block(block, values)
            last = block.statements[-1] if block.statements else None
            if not (last and last.name.startswith("cf.")):
                is_an_ending = last and last.name in _ENDINGS
                return [values.get(name) for name in last.operands] if last and is_an_ending else []
            targets = re.findall(r"(\^\w+)(\([^)]*\))?", last.text)
            sizes = [_size({"": region[label]}) for label, _ in targets]
            label, passed = targets[self._choice(last, values, sizes) if len(targets) > 1 else 0]
            block = region[label]
            arguments = [values.get(name) for name in re.findall(r"%[\w.$#-]+", passed)]

    def _block(self, block: IrBlock, values: Values) -> None:
        if block not in self._plans:
            self._plans[block] = list(filter(None, map(self._step_of, block.statements)))
            self.has_run.add(block)
        plan = self._plans[block]
        costs = costs_of(block)
        tally = self.tally
        self.statements += len(plan) + 1
        tally.add("statements", len(plan))
        tally.add("integers", costs.integers)
        tally.add("arithmetic", costs.arithmetic)
        tally.add("float64", costs.float64)
        tally.add("steps", costs.loads)
        tally.tile = max(tally.tile, costs.tile, key=sum)
        for dtype, flops in costs.flops.items():
            tally.flops[dtype] += flops * tally.weight
        for step in plan:
            step(values)

    def _step_of(self, statement: Statement) -> Callable[[Values], None] | None:
        """None for one that only computes floats."""
        operands = statement.operands
        results = statement.results
        with_values = self._flow_of(statement)
        if with_values:
            return lambda values: values.update(
                zip(results, with_values(statement, values), strict=False)
            )
        function = self._function_of(statement)
        if function:
            result = results[0] if results else ""
            return lambda values: values.__setitem__(result, function(*map(values.get, operands)))
        is_float = statement.types and statement.types[-1].is_float and "asm" not in statement.name
        if is_float or statement.name in _ENDINGS or statement.name.startswith("cf."):
            return None
        return functools.partial(_unknown, statement)

    def _flow_of(self, statement: Statement) -> Callable[[Statement, Values], list[Any]] | None:
        return {
            "scf.for": self._for,
            "scf.if": self._if,
            "scf.while": self._while,
            "tt.call": self._call_statement,
            "tt.reduce": self._combine,
            "tt.scan": self._combine,
            "tt.split": _split,
        }.get(statement.name)

    def _function_of(self, statement: Statement) -> Function | None:
        name = statement.name
        if name in ("tt.get_program_id", "tt.get_num_programs"):
            axis = "xyz".index(statement.keyword)
            is_a_count = name == "tt.get_num_programs"
            return lambda: np.int32((self._grid if is_a_count else self._program)[axis])
        if name == "arith.andi" and statement.types[0].element == "i1":
            return self._both
        memory = self.memory
        method = memory.by_descriptor if _BY_DESCRIPTOR.match(name) else None
        methods: dict[str, Any] = {
            "tt.load": memory.load,
            "tt.store": memory.store,
            "tt.atomic_rmw": memory.atomic,
            "tt.atomic_cas": memory.atomic,
            "tt.make_tensor_descriptor": memory.make_descriptor,
            "tt.ptr_to_int": memory.to_address,
            "tt.int_to_ptr": memory.to_pointer,
        }
        method = methods.get(name, method)
        return functools.partial(method, statement) if method else function_of(statement)

    def _both(self, left: Any, right: Any) -> Any:
        """A mask with an unknown part holds at most where its known part does."""
        if left is not None and right is not None:
            return left & right
        if self._writes:
            return None
        self.tally.is_exact = False
        return right if left is None else left

    def _choice(self, statement: Statement, values: Values, sizes: list[int]) -> int:
        """0 if its condition holds. An unknown one leads to the branch that has more to do."""
        condition = values.get(statement.operands[0])
        if condition is not None:
            return int(not condition)
        if self._writes:
            raise Uncountable(statement, "a branch depends on unknown values")
        self.tally.is_exact = False
        return sizes.index(max(sizes))

    def _if(self, statement: Statement, values: Values) -> list[Any]:
        choice = self._choice(statement, values, _sizes_of(statement))
        if choice == len(statement.regions):
            return []
        yielded = self._region(statement.regions[choice], values)
        is_known = values.get(statement.operands[0]) is not None
        return yielded if is_known else list(map(forgotten, yielded))

    def _call_statement(self, statement: Statement, values: Values) -> list[Any]:
        name = re.findall(r'@("[^"]*"|[\w.$]+)', statement.text)[0]
        return self._call(self._functions[name], list(map(values.get, statement.operands)))

    def _while(self, statement: Statement, values: Values) -> list[Any]:
        before, after = statement.regions
        carried = list(map(values.get, statement.operands[1::2]))
        while self.statements < _MOST_STATEMENTS:
            values.update(zip(statement.operands[::2], carried, strict=True))
            condition, *carried = self._region(before, values)
            if condition is None and any(costs_of(each).loads for each in after.values()):
                raise Uncountable(statement, "its loop ends on made-up values")
            if condition is None:  # it only spins, as on a lock
                return list(map(forgotten, carried))
            if not condition:
                return carried
            carried = self._region(after, values, carried)
        raise Uncountable(statement, "its `while` loop is too long to follow")

    def _for(self, statement: Statement, values: Values) -> list[Any]:
        loop = loop_of(statement)
        start, end, step = map(values.get, loop.bounds)
        if start is None or end is None or step is None:
            raise Uncountable(statement, "the length of its loop depends on made-up values")
        indices = range(int(start), int(end), int(step) or 1)

        def run(number: int, carried: list[Any]) -> list[Any]:
            values[loop.counter] = start.dtype.type(indices[number])
            values.update(zip(loop.carried, carried, strict=True))
            return self._region(statement.regions[0], values)

        initial = list(map(values.get, loop.initial))
        carried = run(0, initial) if indices else initial
        pairs = zip(carried, loop.is_linear, strict=True)
        is_irregular = any(value is not None and not is_linear for value, is_linear in pairs)
        steers = is_irregular and loop.has_control_flow
        if self._writes or len(indices) <= (_ROUNDS_THAT_STEER if steers else _FEW_ROUNDS):
            for number in range(1, len(indices)):
                carried = run(number, carried)
            return carried
        self.tally.is_exact &= not is_irregular
        self.has_forgotten |= is_irregular
        return self._sampled(loop, len(indices), run, initial, carried)

    def _sampled(
        self,
        loop: Loop,
        rounds: int,
        run: Callable[[int, list[Any]], list[Any]],
        initial: list[Any],
        second: list[Any],
    ) -> list[Any]:
        """Some rounds stand for all between the first and the last. Irregular values lag behind."""

        def before(number: int, lagging: Callable[[Any], Any]) -> list[Any]:
            known = zip(initial, second, loop.is_linear, strict=True)
            return [
                advanced(first, next, number) if is_linear else lagging(next)
                for first, next, is_linear in known
            ]

        weight = self.tally.weight
        middle = list(strata(rounds - 2, pairs=4 if loop.has_control_flow else 1))
        self.tally.weight = weight * (rounds - 2) / len(middle)
        for number in middle:
            run(1 + number, before(1 + number, lambda value: value))
        self.tally.weight = weight
        run(rounds - 1, before(rounds - 1, lambda value: value))
        return before(rounds, forgotten)

    def _combine(self, statement: Statement, values: Values) -> list[Any]:
        """A reduction or a scan, whose region combines two elements."""
        given: list[Any] = list(map(values.get, statement.operands))
        kinds = statement.types[: len(given)]
        if any(value is None or kind.is_float for value, kind in zip(given, kinds, strict=True)):
            return [None] * len(given)
        axis = statement.number("axis")
        order = -1 if "reverse = true" in statement.text else 1
        parts = [np.moveaxis(np.broadcast_to(each, kinds[0].shape), axis, 0) for each in given]
        parts = [part[::order] for part in parts]
        is_a_scan = statement.name == "tt.scan"
        distance = 1
        while distance < kinds[0].shape[axis]:
            left = [part[:-distance] if is_a_scan else part[::2] for part in parts]
            right = [part[distance:] if is_a_scan else part[1::2] for part in parts]
            combined = self._region(statement.regions[0], values, [*left, *right])
            if any(each is None for each in combined):
                return [None] * len(given)
            pairs = zip(parts, combined, strict=True)
            parts = [
                np.concatenate([old[:distance], new]) if is_a_scan else new for old, new in pairs
            ]
            distance *= 2
        return [np.moveaxis(part[::order], 0, axis) if is_a_scan else part[0] for part in parts]


def _split(statement: Statement, values: Values) -> list[Any]:
    value = values.get(statement.operands[0])
    if value is None or isinstance(value, Pointer) or statement.types[0].is_float:
        return [None, None]
    whole = np.broadcast_to(value, statement.types[0].shape)
    return [whole[..., 0], whole[..., 1]]


def _unknown(statement: Statement, values: Values) -> None:
    takes_memory = any(isinstance(values.get(n), Pointer | Descriptor) for n in statement.operands)
    has_work_inside = statement.regions and "map_elementwise" not in statement.name
    if (takes_memory or has_work_inside) and not _HARMLESS.match(statement.name):
        raise Uncountable(statement, f"{statement.name} can't be followed")
    values.update(dict.fromkeys(statement.results))


def _size(region: Region) -> int:
    return sum(1 for block in region.values() for _ in block.walk())


@functools.cache
def _sizes_of(statement: Statement) -> list[int]:
    return list(map(_size, statement.regions))
