"""How events overlap. A kernel's length is set by its bytes."""

import dataclasses

import pytest

from pytest_devperf import TARGETS
from pytest_devperf.prediction.constants import Model
from pytest_devperf.prediction.summary import Forecast
from pytest_devperf.records.source import Line
from pytest_devperf.records.trace import (
    CallSite,
    Collective,
    Copy,
    HostWork,
    Join,
    Launch,
    Pause,
    StreamEvent,
    Trace,
    Wait,
)

H100 = Model(TARGETS["h100"])
SITE = CallSite(0, Line("train.py", 1))
WAITER = CallSite(0, Line("train.py", 88))
GIB = 1 << 30


def kernel(size=GIB, **keywords):
    return Launch(SITE, "aten::add", size, **keywords)


def allreduce(size=GIB // 8, ranks=8):
    return Collective(SITE, "c10d", "allreduce", "bfloat16", size, ranks=(*range(ranks),), mark=1)


def upload(**keywords):
    return Copy(SITE, "aten::copy_", 0, link_bytes=GIB // 64, **keywords)


def forecast(*events, model=H100):
    return Forecast(Trace(list(events)), model)


def time_of(*events, **keywords):
    return forecast(*events, **keywords).time_us


def bound_of(*events):
    return forecast(*events).prediction(0).bound


ONE = time_of(kernel())


def test_a_stream_does_its_work_in_order():
    assert time_of(kernel(), kernel(), kernel()) == pytest.approx(3 * ONE)


def test_the_host_is_hidden_until_it_is_the_slower():
    assert time_of(HostWork(SITE, 500), kernel()) == pytest.approx(ONE)
    assert bound_of(HostWork(SITE, 500), kernel()) == "memory"
    slow = forecast(HostWork(SITE, 50_000), kernel()).prediction(0)
    assert (slow.bound, slow.time_us) == ("host", slow.host_us)


def test_a_wait_costs_only_the_hosts_work_that_it_exposes():
    host = HostWork(SITE, 500)
    wait = Wait(WAITER, "aten::item")
    many = [kernel()] * 100
    assert time_of(*many, wait) < 1.001 * time_of(*many)
    assert time_of(host, kernel(), wait) == pytest.approx(ONE + time_of(host, kernel(0)))


def test_a_graph_spares_the_host_its_launches():
    replayed = [kernel(1024, is_replayed=True)] * 100
    assert time_of(Pause(SITE, "a graph's launch"), *replayed) < time_of(*[kernel(1024)] * 100) / 2


def test_streams_share_the_gpu():
    assert time_of(kernel(), kernel(stream=1)) == pytest.approx(2 * ONE, rel=0.02)


def test_the_hosts_work_after_a_wait_is_hidden_behind_the_kernels():
    metrics = forecast(Wait(SITE, "item"), *[kernel(GIB // 8)] * 100).metrics
    assert metrics.idle_us < 0.01 * metrics.time_us
    assert metrics.sites[0].amount > 0.99 * metrics.time_us


def test_a_collective_is_hidden_until_something_waits_for_it():
    work = [kernel()] * 4
    hidden = forecast(allreduce(), *work, Join(WAITER, 0, 1))
    exposed = forecast(allreduce(), Join(WAITER, 0, 1), *work)
    alone = time_of(allreduce())
    assert hidden.time_us == pytest.approx(4 * ONE + H100.constants.contention * alone, rel=0.02)
    assert hidden.metrics.exposed_comm_us == 0
    assert [site.operator for site in hidden.metrics.sites] == ["aten::add"]
    assert exposed.time_us == pytest.approx(4 * ONE + alone)
    assert exposed.metrics.exposed_comm_us == pytest.approx(alone, abs=0.01)
    assert "train.py:88 waits for it" in [site.remark for site in exposed.metrics.sites]


def test_a_collective_starts_after_the_work_before_it():
    events = kernel(), allreduce(), Join(WAITER, 0, 1)
    assert time_of(*events) == pytest.approx(ONE + time_of(allreduce()))


def test_a_copy_overlaps_only_from_pinned_memory_on_another_stream():
    work = [kernel()] * 4
    pinned = {"is_pinned": True, "is_blocking": False}
    aside = time_of(upload(stream=1, **pinned), StreamEvent(1, 7), *work, Join(SITE, 0, 7))
    in_line = time_of(upload(**pinned), *work)
    assert aside == pytest.approx(4 * ONE)
    assert aside * 1.1 < in_line < time_of(upload(), *work) / 1.1


def test_a_collective_follows_its_size_and_its_links():
    within = time_of(allreduce(GIB))
    assert within == pytest.approx(2 * time_of(allreduce(GIB // 2)), rel=0.05)
    assert time_of(allreduce(GIB, ranks=64)) > 1.15 * within
    assert bound_of(allreduce(GIB)) == "link"
    slow = Model(dataclasses.replace(H100.target, network_gbps=5))
    assert time_of(allreduce(GIB), model=slow) == within
    assert time_of(allreduce(GIB, 64), model=slow) > 8 * within


def test_an_allreduce_between_nodes_takes_as_long_as_its_two_halves():
    whole = allreduce(GIB // 2, ranks=64)
    halves = (dataclasses.replace(whole, kind=kind) for kind in ("reducescatter", "allgather"))
    assert time_of(*halves) == pytest.approx(time_of(whole), rel=0.04)


def test_a_long_call_is_held_back_by_the_power_limit():
    product = kernel(flops=10**12, dtype="bfloat16")
    sustained = time_of(product) * 1000 / time_of(*[product] * 1000)
    assert sustained == pytest.approx(H100.constants.sustained, abs=0.01)


def test_the_lanes_show_what_is_exposed():
    busy = forecast(allreduce(), Join(WAITER, 0, 1), kernel()).lanes().busy
    assert (busy["collectives"][10], busy["compute"][10]) == ("9", "0")
    assert (busy["collectives"][-1], busy["compute"][-1]) == ("0", "9")


def test_a_call_that_does_nothing_takes_no_time():
    assert forecast().prediction(0).time_us == 0
