"""The value of the `devperf` fixture."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import pytest
import torch

from ..core.errors import CaseError, InputError, WrongOutput
from ..core.options import CaseOptions
from ..core.result import Origin, Result
from ..devices import device_class
from ..gate.trial import Trial
from ..measure.call import Call
from ..measure.callable_case import CallableCase
from ..measure.case import Case, Conditions
from ..measure.operator_case import OperatorCase
from .failures import GateFailure, input_errors_fail
from .identity import device_of, key_of, selector_of
from .runtime import Runtime

T = TypeVar("T")

RESULTS = pytest.StashKey[list[Result]]()
STARTED = pytest.StashKey[float]()
_FOR_ONE_CASE = ("read_bytes", "write_bytes", "flops")


def marked_options(item: pytest.Item) -> CaseOptions:
    """The nearest marker has the last word: a test's over its class's, over its module's."""
    options = CaseOptions()
    with input_errors_fail("@pytest.mark.devperf"):
        for marker in reversed(list(item.iter_markers("devperf"))):
            if marker.args:
                raise InputError("it takes only keywords, as in devperf(tolerance=15)")
            options = options.updated(marker.kwargs)
    return options


def trial_of(item: pytest.Item, case: Case, options: CaseOptions) -> Trial:
    runtime, name = Runtime.of(item.config), device_of(item)
    device = runtime.device(name)
    started = item.stash.setdefault(STARTED, time.monotonic())
    origin = Origin(
        test=key_of(item),
        name=options.name,
        device=name,
        device_class=device_class(device),
        backend=device.backend,
        device_name=device.name,
        selector=selector_of(item),
        rerun=options.rerun,
    )
    return Trial(
        id=f"{item.nodeid}::{options.name}" if options.name else item.nodeid,
        origin=origin,
        case=case,
        options=options,
        limit=functools.partial(runtime.limit, name),
        age=lambda: time.monotonic() - started,
    )


def end_test_unless_measured(result: Result) -> None:
    __tracebackhide__ = True
    if result.verdict == "skipped":
        pytest.skip(result.reason)
    if result.verdict == "error":
        raise GateFailure(f"{result.operator}: {result.reason}")


class Devperf:
    """Measures and judges a test's cases. Without --devperf, it runs each once."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._runtime = Runtime.of(item.config)
        self._marked = self._options = marked_options(item)
        self._setup: Callable[[], object] | None = None
        self._names: set[str | None] = set()
        self._results = item.stash[RESULTS] = []

    def __call__(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Measure `fn(*args, **kwargs)`, and return what its first call returned."""
        __tracebackhide__ = True
        with input_errors_fail("devperf()"):
            if not callable(fn):
                raise InputError(
                    f"expected a callable, got a {type(fn).__name__}; "
                    "write devperf(fn, x), not devperf(fn(x))"
                )
        case = CallableCase(Call(fn, args, kwargs, self._setup), self._conditions())
        return cast(T, self._run(case))

    def op(
        self,
        name: str,
        shapes: Sequence[Any],
        dtype: torch.dtype | str = "float32",
        *,
        group: int = 1,
        impl: Callable[..., Any] | None = None,
        **params: Any,
    ) -> Any:
        """Measure and check a catalogue operator, or `impl` in its place. Returns the outputs."""
        __tracebackhide__ = True
        with input_errors_fail("devperf.op()"):
            operator = self._runtime.catalogue(self._item).find(name)
            problem = operator.problem(shapes, dtype, params, group)
            if impl is not None and not callable(impl):
                raise InputError(f"impl must be callable, got a {type(impl).__name__}")
        conditions = self._conditions()
        return self._run(
            OperatorCase(operator, problem, conditions, impl, frozenset(params), self._setup)
        )

    def configure(self, *, setup: Callable[[], object] | None = None, **keywords: Any) -> None:
        """Set the marker's keywords from inside the test. `setup` runs untimed before each call.

        `setup`, `read_bytes`, `write_bytes` and `flops` hold for the next case; the rest, for all.
        """
        __tracebackhide__ = True
        with input_errors_fail("devperf.configure()"):
            if "group" in keywords:
                raise InputError("ranks start before the test; use @pytest.mark.devperf(group=N)")
            if setup is not None and not callable(setup):
                raise InputError(f"setup must be callable, got a {type(setup).__name__}")
            self._options = self._options.updated(keywords)
        self._setup = setup or self._setup

    @property
    def results(self) -> tuple[Result, ...]:
        """This test's results so far. There are none without --devperf."""
        return tuple(self._results)

    @property
    def result(self) -> Result | None:
        """The last result."""
        return self._results[-1] if self._results else None

    def _conditions(self) -> Conditions:
        settings = self._runtime.settings
        device = self._runtime.device(device_of(self._item))
        return Conditions(device, self._options, settings.threads, settings.max_memory)

    def _run(self, case: Case) -> Any:
        __tracebackhide__ = True
        trial = trial_of(self._item, case, self._take_options())
        try:
            self._runtime.driver.run(trial, self._results.append)
        except WrongOutput as error:
            raise GateFailure(f"{case.work.operator}: {error}") from None
        except CaseError as error:
            raise pytest.skip.Exception(str(error)) from None
        if self.result and self.result.id == trial.id:
            end_test_unless_measured(self.result)
        return case.value

    def _take_options(self) -> CaseOptions:
        __tracebackhide__ = True
        options = self._options
        if options.name in self._names:
            which = f"a case named {options.name!r}" if options.name else "an unnamed case"
            pytest.fail(
                f"devperf: this test has already measured {which}. "
                "Give each case its own name first, with devperf.configure(name=...)",
                pytrace=False,
            )
        self._names.add(options.name)
        self._options = options.updated({k: getattr(self._marked, k) for k in _FOR_ONE_CASE})
        self._setup = None
        return options
