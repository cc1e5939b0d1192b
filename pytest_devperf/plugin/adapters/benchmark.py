"""Tests written for pytest-benchmark, measured and judged like our own."""

from collections.abc import Callable, Generator
from typing import Any

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from ...calls.call import Call
from ...compat import pytest_internals
from ..runtime.benchmark_table import ADOPTED, entry_for
from ..runtime.case_runs import RESULTS

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_Hook = Callable[..., Any] | None


class BenchmarkAdoption:
    """Redirects each `benchmark` fixture to the gate, as it is set up."""

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        value = yield
        adoptable = isinstance(value, BenchmarkFixture) and fixturedef.argname == "benchmark"
        # A conftest's own `benchmark` fixture may hand the same object on.
        if adoptable and request.node.stash.get(ADOPTED, None) is not value:
            _Adopted(value, request)
        return value

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """pytest-benchmark would say that xdist has switched the benchmarks off."""
        benchmarks = pytest_internals.benchmark_session(session.config)
        if benchmarks:
            benchmarks.xdist_benchmark_found = False


class _Adopted:
    """Takes over the fixture's timing loops. The object stays, as its plugin checks the type."""

    def __init__(self, fixture: Any, request: pytest.FixtureRequest) -> None:
        self._fixture = fixture
        request.node.stash[ADOPTED] = fixture
        self._name = "benchmark" if "devperf" in request.node.fixturenames else None
        self._devperf = request.getfixturevalue("devperf")
        self._results = request.node.stash[RESULTS]
        pytest_internals.replace_timing(fixture, self._plain, self._pedantic)

    def _plain(self, target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._measure(Call(target, args, kwargs))

    def _pedantic(
        self, target: Any, args: Any, kwargs: Any, setup: _Hook, teardown: _Hook, **counts: int
    ) -> Any:
        """The warm-up is made of real calls. Our sampler decides how many others there are."""
        __tracebackhide__ = True
        given = tuple(args), kwargs or {}
        for _ in range(counts["warmup_rounds"]):
            warm_up = _Rounds(given, setup, teardown)
            for _ in range(counts["iterations"]):
                warm_up.call(target)
            warm_up.end()
        if not (setup or teardown):
            return self._measure(Call(target, *given))
        rounds = _Rounds(given, setup, teardown)
        try:
            if rounds.arguments is given:
                return self._measure(Call(target, *given, setup=rounds.advance))
            call = Call(lambda: rounds.call(target), setup=rounds.advance, wraps=target)
            return self._measure(call, named_after=target, described_by=rounds.arguments)
        finally:
            rounds.end()

    def _measure(self, call: Call, **description: Any) -> Any:
        __tracebackhide__ = True
        if self._name:
            self._devperf.configure(name=self._name)
        value = self._devperf._run_call(call, **description)
        if self._results:
            self._fixture.stats = entry_for(self._fixture, self._results[-1])
        return value


class _Rounds:
    """Runs pedantic's setup before each call, and its teardown after it."""

    def __init__(self, given: _Arguments, setup: _Hook, teardown: _Hook) -> None:
        self._given = given
        self._setup = setup
        self._teardown = teardown
        self._open = False
        self._begin()  # at once, to learn what the arguments are like
        self._unused = True

    def advance(self) -> None:
        if not self._unused:
            self.end()
            self._begin()
        self._unused = False

    def call(self, target: Callable[..., Any]) -> Any:
        args, kwargs = self.arguments
        return target(*args, **kwargs)

    def end(self) -> None:
        was_open = self._open
        self._open = False
        if was_open and self._teardown:
            self._teardown(*self.arguments[0], **self.arguments[1])

    def _begin(self) -> None:
        made = self._setup() if self._setup else None
        if made and any(self._given):
            raise TypeError("pedantic got args or kwargs, and its setup returns some too; drop one")
        self.arguments: _Arguments = made or self._given
        self._open = True
