"""Whether values that a function has read decide how much work it does, by its source."""

import ast
import functools
import itertools
import linecache
from collections.abc import Iterator
from types import CodeType

# The answers of these don't depend on a guess: a tensor's metadata is real, and guesses are finite.
_CERTAIN = {"shape", "size", "ndim", "dim", "numel", "dtype", "device", "stride", "requires_grad"}
_CERTAIN |= {"len", "type", "isinstance", "isnan", "isinf", "isfinite"}
_LOGGING = {"print", "log", "debug", "info", "warn", "warning", "error"}
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda


@functools.cache
def deciding_line(code: CodeType, offset: int, line: int) -> int | None:
    """That of a branch, a range or a slice which depends on what this instruction has read."""
    function = _function_of(code, line)
    if function is None:
        return None
    guesses = _Guesses(function, _position(code, offset, line))
    deciding = (each for each in _deciders(function) if guesses.steer(each))
    return min((each.lineno for each in deciding), default=None)


def _function_of(code: CodeType, line: int) -> ast.AST | None:
    """The innermost around the line, or else the module."""
    module = _parsed(code.co_filename)
    if module is None:
        return None
    functions = (node for node in ast.walk(module) if isinstance(node, _FUNCTIONS))
    around = [node for node in functions if node.lineno <= line <= (node.end_lineno or line)]
    named = [node for node in around if getattr(node, "name", "<lambda>") == code.co_name]
    return (named or around)[-1] if around else module


@functools.cache
def _parsed(file: str) -> ast.Module | None:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # it was edited after it was imported
        return None


def _position(code: CodeType, offset: int, line: int) -> tuple[int, int | None]:
    """Where the instruction's expression begins. Python 3.10 doesn't know the column."""
    if not hasattr(code, "co_positions"):
        return line, None
    first_line, _, column, _ = next(itertools.islice(code.co_positions(), offset // 2, None))
    return first_line or line, column


class _Guesses:
    """The expression that has read guessed values, and the variables that are made from it."""

    def __init__(self, function: ast.AST, position: tuple[int, int | None]) -> None:
        self._line, self._column = position
        self._names: set[str] = set()
        known = -1
        while known < len(self._names):  # a loop may use a variable above the line that sets it
            known = len(self._names)
            for value, targets in _assignments(function):
                if self.steer(value):
                    self._names.update(map(ast.unparse, targets))

    def steer(self, node: ast.AST) -> bool:
        if _name_of(node) in _CERTAIN:
            return False
        if isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in self._names:
            return True
        return self._is_the_read(node) or any(map(self.steer, ast.iter_child_nodes(node)))

    def _is_the_read(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.expr) or node.lineno != self._line:
            return False
        return self._column in (None, node.col_offset)


def _name_of(node: ast.AST) -> str:
    """Of the attribute that it reads, or the function that it calls."""
    match node:
        case ast.Attribute(attr=name) | ast.Call(ast.Attribute(attr=name) | ast.Name(name)):
            return name
    return ""


def _assignments(function: ast.AST) -> Iterator[tuple[ast.expr, list[ast.expr]]]:
    for node in ast.walk(function):
        match node:
            case ast.Assign(targets, value):
                yield value, [part for target in targets for part in _parts(target)]
            case ast.AugAssign(target, _, value) | ast.NamedExpr(target, value):
                yield value, _parts(target)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.For(target, value):
                yield value, _parts(target)


def _parts(target: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        return [part for element in target.elts for part in _parts(element)]
    return [target]


def _deciders(function: ast.AST) -> Iterator[ast.expr]:
    """The expressions whose values choose between more work and less."""
    for node in ast.walk(function):
        match node:
            case ast.While(test):
                yield test
            case ast.If(test, body, other) if not (_raises(body) or _raises(other)):
                if not all(map(_is_trivial, (*body, *other))):
                    yield test
            case ast.IfExp(test, first, second) if not (_is_trivial(first) and _is_trivial(second)):
                yield test
            case ast.Slice() | ast.Call(ast.Name("range")):
                yield node


def _raises(statements: list[ast.stmt]) -> bool:
    """Then the branch is a check, and no run gets past it the other way."""
    return bool(statements) and isinstance(statements[-1], ast.Raise)


def _is_trivial(node: ast.AST) -> bool:
    match node:
        case ast.Pass() | ast.Assert() | ast.Constant() | ast.Name():
            return True
        case ast.Assign(value=value) | ast.AugAssign(value=value):
            return _is_trivial(value)
        case ast.Expr(ast.Call() as call):
            return _name_of(call) in _LOGGING
    return False
