"""Whether a failed assert rests on made-up values, by the statements that have led to it."""

import ast
import linecache
from collections.abc import Collection, Iterator
from types import CodeType
from typing import NamedTuple

Stack = tuple[tuple[CodeType, int], ...]  # the project's frames with their lines, outermost first

# These are real, whatever the values are.
_METADATA = {"shape", "size", "ndim", "dim", "numel", "dtype", "device", "stride", "requires_grad"}
_ADDING = {"append", "extend", "add", "update"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def rests_on_made_up_values(failure: Stack, reads: Collection[Stack]) -> bool:
    """Whether its statement has read some, or uses a variable that was made from some.

    A helper's parameter counts as such a variable if its argument does.
    """
    caller = None
    for depth, (code, line) in enumerate(failure):
        here = [read[depth:] for read in reads if read[:depth] == failure[:depth]]
        here = [read for read in here if read and read[0][0] is code]
        if depth < len(failure) - 1:  # what the helper itself reads is judged in its own frame
            here = [read for read in here if read[0][1] != line or len(read) == 1]
        caller = _statement_at(code, line, {read[0][1] for read in here}, caller)
    return bool(caller and caller.is_made_up)


class _Statement(NamedTuple):
    node: ast.AST | None
    names: set[str]  # of the variables that are made up when it runs
    reads: bool  # it reads made-up values itself

    @property
    def is_made_up(self) -> bool:
        return self.reads or bool(self.node and self.uses_made_up(self.node))

    def uses_made_up(self, node: ast.AST) -> bool:
        return not self.names.isdisjoint(_values_used(node))


def _statement_at(
    code: CodeType, line: int, reads: set[int], caller: _Statement | None
) -> _Statement:
    """`reads` are the function's lines that have read made-up values."""
    function = _function_of(code)
    if function is None:
        return _Statement(None, set(), bool(caller and caller.is_made_up) or line in reads)
    names = _made_up_parameters(function, caller) if caller and caller.is_made_up else set()
    for statement, used, targets in _steps(function):
        lines = range(statement.lineno, (used.end_lineno or used.lineno) + 1)
        step = _Statement(used, names, not reads.isdisjoint(lines))
        if line in lines:
            return step
        names = names | targets if step.is_made_up else names - _replaced(statement)
    return _Statement(None, names, reads=False)


def _made_up_parameters(function: _Function, caller: _Statement) -> set[str]:
    """Where the arguments can't be matched with them, all count."""
    parameters = [each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)]
    call = _call_of(function.name, caller.node) if caller.node else None
    if call is None or function.args.vararg or function.args.kwarg:
        return set(parameters)
    by_place = [name for name in parameters if name not in ("self", "cls")]
    given = dict(zip(by_place, call.args, strict=False))
    given |= {str(each.arg): each.value for each in call.keywords}

    def is_made_up(argument: ast.expr) -> bool:
        has_a_call = any(isinstance(node, ast.Call) for node in ast.walk(argument))
        return caller.uses_made_up(argument) or (caller.reads and has_a_call)

    return {name for name, argument in given.items() if is_made_up(argument)}


def _call_of(name: str, statement: ast.AST) -> ast.Call | None:
    for node in ast.walk(statement):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name:
            is_unpacked = any(isinstance(each, ast.Starred) for each in node.args)
            return None if is_unpacked or any(not each.arg for each in node.keywords) else node
    return None


def _function_of(code: CodeType) -> _Function | None:
    source = "".join(linecache.getlines(code.co_filename))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, _Function) and node.name == code.co_name:
            first = min(each.lineno for each in (node, *node.decorator_list))
            if first == code.co_firstlineno:
                return node
    return None


def _steps(node: ast.AST) -> Iterator[tuple[ast.stmt, ast.stmt | ast.expr, set[str]]]:
    """Each statement in the order of the source, with what it reads and the names that it sets."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function | ast.ClassDef | ast.expr):
            continue
        if isinstance(child, ast.For):
            yield child, child.iter, _names_in(child.target)
        if hasattr(child, "body"):
            yield from _steps(child)
        elif isinstance(child, ast.stmt):
            yield child, child, _targets(child)


def _targets(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Assign):
        return set().union(*map(_names_in, statement.targets))
    if isinstance(statement, ast.AugAssign | ast.AnnAssign):
        return _names_in(statement.target)
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(owner, method))) if method in _ADDING:
            return _names_in(owner)
    return set()


def _replaced(statement: ast.stmt) -> set[str]:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return {each.id for each in targets if isinstance(each, ast.Name)}


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _values_used(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Attribute(attr=name) if name in _METADATA:
            return
        case ast.Call(ast.Name("len" | "type" | "isinstance")):
            return
        case ast.Name(name, ast.Load()):
            yield name
    for child in ast.iter_child_nodes(node):
        yield from _values_used(child)
