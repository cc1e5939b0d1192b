"""Contexts, streams and events: the same contract on every backend."""

import threading

import pytest
import torch

from pytest_devperf import DeviceContext


@pytest.fixture
def context(device):
    before = set(threading.enumerate())
    yield DeviceContext(device)
    device.streams._close()
    assert set(threading.enumerate()) <= before


def test_properties_and_memory(context):
    properties, stats = context.properties, context.memory_stats()
    assert properties.name == context.name
    assert properties.supports_float16
    assert properties.memory_bytes >= stats.allocated
    assert stats.peak >= stats.allocated
    assert stats.free > 0


def test_allocation_copies_and_memset(context):
    host, back = (context.allocate([4, 8], torch.int16, "pinned") for _ in range(2))
    first, second = (context.allocate([4, 8], torch.int16) for _ in range(2))
    assert (host.is_cpu, first.device) == (True, context.device)
    context.memset(host, 1)
    context.copy(first, host)
    stream = context.streams["d2h"]
    context.copy(second, first, stream)
    context.memset(first, 0, stream)
    context.copy(back, second, stream)
    stream.synchronize()
    assert (back == 0x0101).all()
    assert not first.cpu().any()


def test_unified_memory_or_a_clear_refusal(context):
    if context.device.type in ("cpu", "mps") or context.properties.max_grid_size:
        assert context.allocate([2, 3], memory="unified").fill_(1).sum() == 6
    else:
        with pytest.raises(ValueError, match="no unified memory"):
            context.allocate([2, 3], memory="unified")


def test_the_pool(context):
    streams = context.streams
    assert streams["compute"] is streams["compute"] is not streams["mine"]
    assert streams.get("urgent", priority=-1).priority == -1
    with pytest.raises(ValueError, match="has priority -1"):
        streams.get("urgent", priority=0)


def test_order_events_and_callbacks(context):
    x, seen = torch.ones(1 << 16, device=context.device), []
    context.synchronize()
    first, second = context.streams["a"], context.streams["b"]
    start = first.record_event()
    for _ in range(10):
        first.launch(x.mul_, 2)
    second.wait_event(end := first.record_event())
    result = second.launch(torch.add, x, other=1)
    second.add_callback(lambda: seen.append(end.query()))
    second.synchronize()
    assert (result.result() == 1025).all()
    assert (seen, second.query()) == ([True], True)
    assert start.elapsed_time(end) >= 0


def test_an_exception_surfaces_once_at_the_next_synchronize(context):
    stream, ran = context.streams["compute"], []
    stream.launch(lambda: 1 / 0)
    stream.launch(ran.append, "dropped")
    with pytest.raises(ZeroDivisionError):
        stream.synchronize()
    stream.launch(ran.append, "later")
    context.synchronize()
    assert ran == ["later"]


def test_a_call_sees_the_launchers_grad_mode(context):
    with torch.no_grad():
        future = context.streams["compute"].launch(torch.is_grad_enabled)
    assert future.result() is False


def test_an_event_that_never_fires_is_named(context, monkeypatch):
    monkeypatch.setattr(context.streams, "timeout", 0.2)
    event, stream = context.event("weights ready"), context.streams["waiting"]
    assert not event.query()
    for wait in (event.synchronize, lambda: (stream.wait_event(event), stream.synchronize(60))):
        with pytest.raises(TimeoutError, match=r"event 'weights ready' .* never recorded"):
            wait()


def test_cpu_streams_really_overlap_and_are_timed_to_their_end(context, device):
    if context.device.type != "cpu":
        pytest.skip("only on the CPU do the calls themselves run in the stream")
    meeting, met = threading.Barrier(2, timeout=60), []

    def work():
        for name in "ab":
            context.streams[name].launch(lambda: met.append(meeting.wait()))

    device.time(work)
    assert sorted(met) == [0, 1]
