"""Ordinary tests as cases: --devperf-whole-tests."""

import functools
from collections.abc import Callable, Generator
from typing import Any

import pytest

from ..api import Devperf
from .workloads import GeneratedItem

_IS_WHOLE = pytest.StashKey[bool]()


class WholeTests:
    """Each test that measures nothing is one case: its body, without its fixtures."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if not isinstance(item, pytest.Function) or isinstance(item, GeneratedItem):
            return
        if {"devperf", "benchmark"}.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.devperf)
            item.stash[_IS_WHOLE] = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        if not (isinstance(item, pytest.Function) and _IS_WHOLE in item.stash):
            return (yield)
        body = item.obj

        @functools.wraps(body)
        def measured(**arguments: Any) -> None:
            __tracebackhide__ = True
            own = {name: value for name, value in arguments.items() if _is_pytests(value)}
            given = {name: value for name, value in arguments.items() if name not in own}
            Devperf(item, is_whole_test=True)(_Body(body, own) if own else body, **given)

        item.obj = measured
        try:
            return (yield)
        finally:
            item.obj = body


class _Body:
    """With pytest's own fixtures, which lead to the whole session and must not be put back."""

    __slots__ = "__name__", "_call"

    def __init__(self, body: Callable[..., Any], fixtures: dict[str, Any]) -> None:
        self.__name__ = body.__name__
        self._call = functools.partial(body, **fixtures)

    def __call__(self, **arguments: Any) -> Any:
        return self._call(**arguments)


def _is_pytests(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in ("pytest", "_pytest")
