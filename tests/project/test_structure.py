"""Rules of the design that import-linter can't express."""

import ast
import collections
import dataclasses
from pathlib import Path

import pytest
from synthetic import DESCRIPTION, result

import pytest_devperf
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.errors import InputError
from pytest_devperf.records.codec import encode
from pytest_devperf.records.metrics import Metrics
from pytest_devperf.records.selection import CHECK_NAMES
from pytest_devperf.runner.workers import messages
from pytest_devperf.runner.workers.protocol import Message
from pytest_devperf.verdicts.checks.selection import CHECKS

PACKAGE = Path(pytest_devperf.__file__).parent
TREES = {
    p.relative_to(PACKAGE).as_posix(): ast.parse(p.read_bytes()) for p in PACKAGE.rglob("*.py")
}
NODES = [(file, node) for file, tree in TREES.items() for node in ast.walk(tree)]
LOOPS = [node for _, node in NODES if isinstance(node, ast.While)]
IN_LOOP_TESTS = {node for loop in LOOPS for node in ast.walk(loop.test)}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_private_parts_of_other_libraries_are_used_only_in_the_compat_files():
    ours = {node.name for _, node in NODES if isinstance(node, ast.FunctionDef)}
    ours |= {n.attr for _, n in NODES if isinstance(n, ast.Attribute) and is_own(n.value)}
    ours |= {"_exit", "_current_frames", "_get_running_loop", "_set_running_loop", "_getframe"}
    ours |= {"_replace"}  # of a named tuple
    ours |= {"_clear_type_cache"}  # documented, like those of `sys` above
    files = set()
    for file, node in NODES:
        names = [node.attr] if isinstance(node, ast.Attribute) and node.attr not in ours else []
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            dotted = [getattr(node, "module", ""), *(alias.name for alias in node.names)]
            names = ".".join(dotted).split(".")
        files |= {file for name in names if is_private(name)}
    assert {file.partition("/")[0] for file in files} == {"compat", "virtual_gpu"}


def test_no_two_classes_share_a_name():
    names = collections.Counter(node.name for _, node in NODES if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_each_check_can_be_selected_and_each_metric_has_its_check():
    assert tuple(check.name for check in CHECKS) == CHECK_NAMES
    assert {field.name for field in dataclasses.fields(Metrics)} < set(CHECK_NAMES)


def is_a_double_assignment(node):
    if not isinstance(node, ast.Assign):
        return False
    is_parallel = isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
    return is_parallel or len(node.targets) > 1


def is_a_nested_conditional(node):
    return isinstance(node, ast.IfExp) and ast.IfExp in (type(node.body), type(node.orelse))


def is_a_branch_written_as_a_value(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.IfExp | ast.BoolOp)


def is_a_walrus_outside_a_loops_test(node):
    return isinstance(node, ast.NamedExpr) and node not in IN_LOOP_TESTS


@pytest.mark.parametrize(
    "is_squeezed",
    [
        is_a_double_assignment,
        is_a_nested_conditional,
        is_a_branch_written_as_a_value,
        is_a_walrus_outside_a_loops_test,
    ],
)
def test_the_source_takes_one_step_a_line(is_squeezed):
    assert [f"{file}:{node.lineno}" for file, node in NODES if is_squeezed(node)] == []


def is_own(node):
    return isinstance(node, ast.Name) and node.id == "self"


@pytest.mark.parametrize(
    "message",
    [
        messages.Offer(CaseOptions(name="a\nb", tolerance=5), DESCRIPTION.work),
        messages.TakeTurn(core=1, batches=3),
        messages.Answer(block=result("k").measurement.readings[0][0], seconds=0.5),
        messages.Ended("failed", "why", "a\nreport"),
    ],
    ids=lambda message: type(message).__name__,
)
def test_a_message_is_one_line_and_comes_back_with_its_types(message):
    [line] = message.to_line().splitlines()
    back = Message.from_line(line)
    assert encode(back) == encode(message)
    assert list(map(type, vars(back).values())) == list(map(type, vars(message).values()))


def test_a_message_with_a_wrong_field_is_refused():
    wrong = dataclasses.replace(messages.TakeTurn(1, 3), batches="three")
    with pytest.raises(InputError, match=r"TakeTurn\.batches: expected a whole number"):
        Message.from_line(wrong.to_line())
