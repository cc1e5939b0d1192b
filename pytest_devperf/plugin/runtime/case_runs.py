"""Giving a test's case to whatever judges it, and ending the test if it can't be measured."""

import functools
from dataclasses import replace
from typing import Any

import pytest

from ... import clock
from ...calls.options import CaseOptions
from ...cases.case import Case
from ...compat import pytest_internals
from ...errors import CaseError, Infeasible, InputError
from ...records.origin import Origin
from ...records.result import Result
from ...reports.explanation import explain
from ...runner.case_run import CaseRun
from ...stack import with_room
from .failures import GateFailure, PerformanceRegression, input_errors_fail
from .identity import device_of, key_of, selector_of
from .runtime import Runtime

RESULTS = pytest.StashKey[list[Result]]()
STARTED = pytest.StashKey[float]()
RANK = pytest.StashKey[int]()  # on a virtual GPU: as which the test is running
IS_RUN_AGAIN = pytest.StashKey[bool]()  # as another rank


def results_of(item: pytest.Item) -> list[Result]:
    """For a test that begins. Those that it had as other ranks stay."""
    if not item.stash.get(IS_RUN_AGAIN, False):
        item.stash[RESULTS] = []
    return item.stash.setdefault(RESULTS, [])


def with_rank(item: pytest.Item, options: CaseOptions) -> CaseOptions:
    """A case of any rank but the first is named after it."""
    rank = item.stash.get(RANK, 0)
    if not rank:
        return options
    return replace(options, name="::".join(filter(None, [options.name, f"rank {rank}"])))


def marked_options(item: pytest.Item) -> CaseOptions:
    """A test's marker overrides its class's, and that overrides its module's."""
    options = CaseOptions()
    with input_errors_fail("@pytest.mark.devperf"):
        for marker in reversed(list(item.iter_markers("devperf"))):
            if marker.args:
                raise InputError("it takes only keywords, as in devperf(tolerance=15)")
            options = options.updated(marker.kwargs)
        if any(not -options.group <= rank < options.group for rank in options.ranks):
            raise InputError(
                f"ranks={list(options.ranks)} needs a larger group than {options.group}"
            )
    return options


def origin_of(
    item: pytest.Item, options: CaseOptions, problem: dict[str, Any] | None = None
) -> Origin:
    runtime = Runtime.of(item.config)
    name = device_of(item)
    ranks = 1 if runtime.settings.is_virtual else options.group
    device = runtime.devices.open(name)
    only_here = "" if options.rerun else "the test is marked rerun=False"
    if ranks == 1 and device.admits_one_process():
        only_here = f"{name} is in exclusive-process mode, and no other process can open it"
    if ranks > 1 and runtime.devices.world:
        only_here = "only the ranks that torchrun made can run it"
    return Origin(
        test=key_of(item),
        name=options.name,
        device=name,
        device_class=runtime.devices.class_of(name, ranks),
        backend=device.backend,
        device_name=device.name,
        selector=selector_of(item),
        ranks=ranks,
        only_here=only_here,
        problem=problem,
    )


def run_case(item: pytest.Item, case: Case, options: CaseOptions, origin: Origin) -> Result | None:
    """Hand the case to the gate or the server. Without --devperf there is no result."""
    __tracebackhide__ = True
    runtime = Runtime.of(item.config)
    results = item.stash.setdefault(RESULTS, [])
    started = item.stash.setdefault(STARTED, clock.now())
    before = len(results)
    id = f"{item.nodeid}::{options.name}" if options.name else item.nodeid
    run = CaseRun(
        id,
        origin,
        options,
        runtime.settings,
        limit=functools.partial(runtime.limits.bandwidth, origin.device),
        started=started,
        compute_limit=functools.partial(runtime.limits.flop_rate, origin.device),
        project_uses_gpus=runtime.settings.measure and runtime.has_accelerator_baselines,
        winners=runtime.tunings.winners(origin),
    )
    try:
        with_room(functools.partial(runtime.runner.run_case, run, case, results.append))
    except Infeasible as error:
        pytest_internals.skip(str(error))
    except CaseError as error:
        raise GateFailure(f"{case.work.operator}: {error}") from None
    return results[-1] if len(results) > before else None


def end_test_unless_measured(result: Result | None) -> None:
    __tracebackhide__ = True
    if result and result.verdict == "skipped":
        pytest_internals.skip(result.reason)
    if result and result.faulty_kernel:
        raise PerformanceRegression(explain(result))
    if result and result.verdict == "error" and not result.measurement:
        raise GateFailure(f"{result.operator}: {result.reason}")
