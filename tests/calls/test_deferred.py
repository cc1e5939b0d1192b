"""Work that a call only starts is finished inside the timing."""

import asyncio
import concurrent.futures
import inspect
import itertools
import threading
from types import SimpleNamespace

import pytest
import torch
from measuring import measure
from virtual_machine import spend

from pytest_devperf.errors import CaseError


def work(state):
    spend(500)
    state.calls += 1
    return 7


async def coroutine(state):
    await asyncio.sleep(0)
    return work(state)


def generator(state):
    yield work(state)


async def async_generator(state):
    yield work(state)


async def first_of(items):
    return [item async for item in items][0]  # noqa: RUF015


@pytest.mark.parametrize(
    ("fn", "is_of_its_kind", "consume"),
    [
        (coroutine, inspect.iscoroutine, asyncio.run),
        (generator, inspect.isgenerator, next),
        (async_generator, inspect.isasyncgen, lambda items: asyncio.run(first_of(items))),
        (lambda state: map(work, [state]), lambda value: type(value) is map, next),
        (lambda state: {"a": generator(state)}, lambda value: "a" in value, lambda v: next(v["a"])),
    ],
    ids=["coroutine", "generator", "async generator", "map", "nested"],
)
def test_lazy_work_is_timed_and_the_caller_gets_it_unstarted(fn, is_of_its_kind, consume):
    case = measure(fn, state := SimpleNamespace(calls=0))
    assert (round(case.microseconds), case.drift, state.calls) == (500, "", 0)
    assert is_of_its_kind(case.value)
    assert (consume(case.value), state.calls) == (7, 1)


def test_inside_an_async_test():
    async def test():
        case = measure(coroutine, SimpleNamespace(calls=0))
        return round(case.microseconds), await case.value

    assert asyncio.run(test()) == (500, 7)


def later(future):
    """Works only after its caller has had time to go on."""
    threading.Timer(0.002, lambda: future.set_result(spend(5000) or 7)).start()
    return future


@pytest.mark.parametrize("kind", [concurrent.futures.Future, torch.futures.Future])
def test_a_future_is_waited_for(kind):
    case = measure(lambda: later(kind()))
    assert (round(case.microseconds), type(case.value), case.value.done()) == (5000, kind, True)


def test_a_future_that_the_call_stores_is_waited_for():
    state = SimpleNamespace(pending=[])
    case = measure(lambda: state.pending.append(later(concurrent.futures.Future())))
    assert (round(case.microseconds), len(state.pending)) == (5000, 1)


@pytest.mark.parametrize(
    "fn",
    [lambda: (n for n in itertools.count()), concurrent.futures.Future, lambda: asyncio.sleep(600)],
)
def test_work_that_never_ends_is_an_error(fn):
    with pytest.raises(CaseError, match="that didn't end within 1 s"):
        measure(fn)
