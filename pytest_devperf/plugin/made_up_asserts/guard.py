"""A test's own asserts on a virtual GPU, where values are made up."""

import ast
import sys
import traceback
from collections.abc import Generator
from types import FrameType

import pytest

from ... import virtual_gpu
from ...calls.frames import current_line, is_ours, is_projects, is_users
from ...compat import pytest_internals, torch_operators
from ...counting import recorder
from ...counting.python_calls import uncounted
from ...records.source import Line
from ...units import listed
from ..runtime.failures import GateFailure
from ..runtime.runtime import Runtime
from .flow import Stack, rests_on_made_up_values

_BELOW_OPERATORS = virtual_gpu.FOLDER, recorder.__file__, torch_operators.__file__
_MEASURING = {"devperf", "benchmark"}
_GUARD = f"""
try:
    pass
except AssertionError:
    if not __import__("sys").modules[{__name__!r}].is_passed_over():
        raise
"""

_active: list["MadeUpValues"] = []


class MadeUpValues(virtual_gpu.Listener):
    """A failed assert on made-up values is passed over, and its test goes on. No other is."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._reads: set[Stack] = set()  # in this test
        self._passed_over: dict[str, None] = {}
        runtime.config.add_cleanup(pytest_internals.transform_test_modules(_guard_asserts))

    def pytest_runtest_setup(self) -> None:
        virtual_gpu.refresh()
        self._runtime.cases.guessed_sizes.clear()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        self._reads = set()
        self._passed_over = {}
        _active.append(self)
        try:
            with virtual_gpu.listening(self):
                yield
        except Exception as error:
            if self._reads and not isinstance(error, GateFailure):
                item.add_report_section("call", "devperf", self._what_was_read())
            raise
        finally:
            _active.pop()
            if self._passed_over:
                places = listed(list(self._passed_over))
                self._runtime.notes.append(f"Asserts on made-up values were passed over: {places}")

    def _what_was_read(self) -> str:
        lines = sorted({_line_of(stack) for stack in self._reads})
        return (
            "Large tensors hold no real values on a virtual GPU. "
            f"This test has read made-up values at {listed(lines)}, which may be why it failed."
        )

    def guessed_size(self) -> None:
        self._runtime.cases.guessed_sizes.append(str(current_line()))

    def read_made_up(self, is_guessed: bool) -> None:
        """Our own reads don't count, and neither does pytest's as it explains a failed assert."""
        frame: FrameType | None = sys._getframe(1)
        while frame and not _is_a_caller(frame.f_code.co_filename):
            frame = frame.f_back
        if frame and is_users(frame.f_code.co_filename) and not pytest_internals.is_pytests(frame):
            stack = _stack_of(list(traceback.walk_stack(frame))[::-1])
            if stack:
                self._reads.add(stack)

    def passes_over(self, error: BaseException, frame: FrameType) -> bool:
        """`frame` is the one that has caught the error."""
        callers = list(traceback.walk_stack(frame))[:0:-1]
        stack = _stack_of([*callers, *traceback.walk_tb(error.__traceback__)])
        if isinstance(error, GateFailure) or not rests_on_made_up_values(stack, self._reads):
            return False
        self._passed_over[_line_of(stack)] = None
        return True


@uncounted
def is_passed_over() -> bool:
    """A test calls this while it handles a failed assert."""
    error = sys.exc_info()[1]
    return bool(_active and error and _active[-1].passes_over(error, sys._getframe(1)))


def _is_a_caller(file: str) -> bool:
    return is_users(file) or (is_ours(file) and not file.startswith(_BELOW_OPERATORS))


def _stack_of(frames: list[tuple[FrameType, int]]) -> Stack:
    own = ((frame.f_code, line) for frame, line in frames)
    return tuple((code, line) for code, line in own if is_projects(code.co_filename))


def _line_of(stack: Stack) -> str:
    code, number = stack[-1]
    return str(Line(code.co_filename, number))


def _guard_asserts(module: ast.Module) -> None:
    """In tests, and in helpers that measure. Code under test is left as it is."""
    for node in list(ast.walk(module)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            parameters = {each.arg for each in node.args.args}
            if node.name.startswith("test") or parameters & _MEASURING:
                _Guarding().generic_visit(node)


class _Guarding(ast.NodeTransformer):
    """Lets each assert be passed over, and each call that may be one, such as `assert_close`."""

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Try):
            return node
        if isinstance(node, ast.With) and "raises" in ast.unparse(node.items[0]):
            return node
        is_a_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        if not (is_a_call or isinstance(node, ast.Assert)):
            return self.generic_visit(node)
        assert isinstance(node, ast.stmt)
        names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        if is_a_call and names & _MEASURING:  # the rest of it may have a case
            return node
        guard = ast.parse(_GUARD).body[0]
        assert isinstance(guard, ast.Try)
        for each in ast.walk(guard):
            ast.copy_location(each, node)
        guard.body = [node]
        return guard
