"""A tree with the base's code and the head's tests."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from . import checkout

_TEST_FOLDER = re.compile(r"(unit|perf)?_?(tests?|testing|bench|benchmarks?|perf)")
_CONFIGURATION = "conftest.py", "pytest.ini"
_MEASURING = "devperf", "benchmark"
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def conftest_choices(head: Path, tree: Path, tests: Iterable[Path]) -> list[frozenset[Path]]:
    """Which of the head's conftests to leave out: none, those that the tree has too, or all.

    They may use code that the tree's commit lacks, though the tests don't.
    """
    conftests = [name for name in _beside(head, tests) if name.name == "conftest.py"]
    added = {name for name in conftests if not (tree / name).is_file()}
    shared = (name for name in conftests if name not in added)
    changed = {name for name in shared if (head / name).read_bytes() != (tree / name).read_bytes()}
    return list(dict.fromkeys(map(frozenset, [(), changed, changed | added])))


def _beside(head: Path, tests: Iterable[Path]) -> set[Path]:
    """The files that configure these tests, as paths from the top."""
    names = (test.relative_to(head) for test in tests if test.is_relative_to(head))
    folders = {folder for name in names for folder in name.parents}
    files = (folder / name for folder in folders for name in _CONFIGURATION)
    return {file for file in files if (head / file).is_file()}


def lay_tests_over(
    head: Path, commit: str, tests: Collection[Path], tree: Path, left_out: Collection[Path] = ()
) -> list[str]:
    """Put the head's tests into a tree that has the commit's files, and return them."""
    changed = [*checkout.changed_files(head, commit), *checkout.untracked_files(head)]
    names = {test.relative_to(head) for test in tests if test.is_relative_to(head)}
    # A new file outside a folder of tests may be new code, which must not be compared with itself.
    helpers = (Path(name) for name in changed if not (tree / name).exists())
    helpers = (name for name in helpers if any(map(_TEST_FOLDER.fullmatch, name.parts[:-1])))
    deleted = [tree / n for n in changed if n.endswith(".py") and not (head / n).exists()]
    wanted = {*names, *_beside(head, tests), *helpers}.difference(left_out)
    borrowed = [name for name in wanted if (head / name).is_file()]
    for name in borrowed:
        target = tree / name
        target.parent.mkdir(parents=True, exist_ok=True)
        content = (head / name).read_bytes()
        content = _with_old_kernels(content, [*deleted, target]) if name in names else content
        target.unlink(missing_ok=True)  # or the base's own file would be written through the link
        target.write_bytes(content)
    return [str(tree / name) for name in borrowed]


def _with_old_kernels(source: bytes, old_files: Collection[Path]) -> bytes:
    """A kernel that is defined in the test file is code under test, so the base's version stays."""
    old: dict[str, list[bytes]] = {}
    for path in filter(Path.is_file, old_files):
        lines = path.read_bytes().splitlines(keepends=True)
        old |= {node.name: lines[_span(node)] for node in _definitions(b"".join(lines))}
    lines = source.splitlines(keepends=True)
    measured = _measured_names(source)
    for node in reversed(_definitions(source)):
        is_fixture = any("fixture" in ast.dump(decorator) for decorator in node.decorator_list)
        if node.name in measured and node.name in old and not is_fixture:
            lines[_span(node)] = *old[node.name], b"\n"
    return b"".join(lines)


def _parsed(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # it is no Python file, or pytest will report it
        return ast.Module([], [])


def _definitions(source: bytes) -> list[_Definition]:
    return [node for node in _parsed(source).body if isinstance(node, _Definition)]


def _span(node: _Definition) -> slice:
    return slice(min(each.lineno for each in (node, *node.decorator_list)) - 1, node.end_lineno)


def _measured_names(source: bytes) -> set[str]:
    """The names that the file's measured callables are made from, however indirectly."""
    tree = _parsed(source)
    uses: dict[str, set[str]] = {}
    for name, value in _bindings(tree):
        uses.setdefault(name, set()).update(_names(value))
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    calls = [call for call in calls if ast.unparse(call.func).startswith(_MEASURING)]
    callables = [*(call.args[0] for call in calls if call.args)]
    callables += (k.value for call in calls for k in call.keywords if k.arg in ("impl", "target"))
    found = set()
    pending = [name for node in callables for name in _names(node)]
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += uses.get(name, ())
    return found


def _bindings(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    """Each name with what it is made from. A parameter may be made from its function's markers."""
    for node in ast.walk(tree):
        if isinstance(node, _Definition):
            yield node.name, node
            parameters = [] if isinstance(node, ast.ClassDef) else node.args.args
            yield from ((p.arg, marker) for p in parameters for marker in node.decorator_list)
        elif isinstance(node, ast.Assign):
            yield from ((name, node.value) for each in node.targets for name in _names(each))


def _names(node: ast.AST) -> set[str]:
    """Those that it uses, without its own parameters."""
    nodes = list(ast.walk(node))
    own = {each.arg for each in nodes if isinstance(each, ast.arg)}
    return {each.id for each in nodes if isinstance(each, ast.Name)} - own
