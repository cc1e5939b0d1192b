"""Every timed call meets the state that the first one met, or the case says that it doesn't."""

import array
import collections
import contextvars
import copy
import ctypes
import dataclasses
import functools
import io
import itertools
import mmap
import multiprocessing
import queue
import random
import sqlite3
import sys
import threading
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from measuring import Log, measure
from torch import nn
from torch.nn.utils import prune
from virtual_machine import VirtualCpu, spend

from pytest_devperf.calls.call import Call
from pytest_devperf.calls.state.snapshot import undone
from pytest_devperf.errors import CaseError


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("a", "b", "c")

    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


class Module(nn.Module):
    def __init__(self, **attributes):
        super().__init__()
        for name, value in attributes.items():
            setattr(self, name, value)


class Subclass(torch.Tensor):
    def __deepcopy__(self, memo):
        return self.clone()


LEAVES = st.one_of(
    st.integers(0, 9),
    st.builds(lambda n: torch.arange(n, n + 4.0), st.integers(0, 9)),
    st.builds(lambda: torch.ones(4).as_subclass(Subclass)),
    st.builds(lambda: np.ones(3)),
    st.builds(lambda: bytearray(b"ab")),
    st.builds(lambda: array.array("i", [1, 2])),
    st.sets(st.integers(0, 9)),
)
OBJECTS = Plain, Slotted, Module, SimpleNamespace


def containers(inner):
    named = st.dictionaries(st.sampled_from("abc"), inner, min_size=1)
    kinds = st.sampled_from([dict, collections.OrderedDict, *OBJECTS])
    rows = st.sampled_from([list, tuple, collections.deque])
    return st.one_of(
        st.builds(lambda kind, content: kind(**content), kinds, named),
        st.builds(lambda kind, content: kind(content), rows, st.lists(inner, max_size=3)),
    )


def children(node):
    if isinstance(node, dict):
        return list(node.items())
    if isinstance(node, list | tuple | collections.deque):
        return list(enumerate(node))
    return [(n, getattr(node, n)) for n in "abc" if isinstance(node, OBJECTS) and hasattr(node, n)]


def paths(root):
    return [(), *((key, *rest) for key, child in children(root) for rest in paths(child))]


def at(root, path):
    return functools.reduce(lambda node, key: dict(children(node)).get(key), path, root)


def picture(node):
    if hasattr(node, "tolist"):
        return node.tolist()
    if isinstance(node, int | set | bytearray):
        return sorted(node) if isinstance(node, set) else repr(node)
    return type(node).__name__, [(key, picture(child)) for key, child in children(node)]


def mutate(node, choice):
    """A change that a second call would make again, on top of the first."""
    if isinstance(node, torch.Tensor):
        node.add_(1) if choice or type(node) is Subclass else setattr(node, "data", node + 1)
    elif isinstance(node, np.ndarray | bytearray | array.array):
        node[0] += 1
    elif isinstance(node, set):
        node.pop() if choice and node else node.add(max(node, default=0) + 1)
    elif isinstance(node, list | collections.deque):
        node.pop() if choice and node else node.append(len(node))
    elif isinstance(node, dict):
        node.pop(next(iter(node))) if choice and node else node.update({str(len(node)): 1})
    elif isinstance(node, OBJECTS):
        old = getattr(node, "a", 0)
        delattr(node, "a") if choice and hasattr(node, "a") else setattr(node, "a", Module(a=old))


@settings(derandomize=True, max_examples=250, deadline=None, database=None)
@given(
    st.recursive(LEAVES, containers, max_leaves=8),
    st.lists(st.tuples(st.integers(0, 20), st.booleans()), min_size=1, max_size=3),
    st.sampled_from(["argument", "keyword", "self", "closure", "partial"]),
    st.sampled_from(["cold", "warm"]),
)
def test_any_object_graph_is_restored(graph, mutations, route, cache):
    def act(root):
        log.add(picture(root))
        for node, choice in [(at(root, path), choice) for path, choice in chosen.items()]:
            mutate(node, choice)
        spend(2000)

    chosen = {paths(graph)[n % len(paths(graph))]: choice for n, choice in mutations}
    log, twin = Log(), copy.deepcopy(graph)
    start = picture(graph)
    act(twin)
    owner = type("Owner", (), {"run": lambda self: act(self.graph)})()
    owner.graph = graph
    fn, args, kwargs = {
        "argument": (act, [graph], {}),
        "keyword": (act, [], {"root": graph}),
        "self": (owner.run, [], {}),
        "closure": (lambda: act(graph), [], {}),
        "partial": (functools.partial(act, graph), [], {}),
    }[route]
    case = measure(fn, *args, **kwargs, options={"cache": cache}, log=log)
    assert log.timed
    assert all(met == start for met in log.timed)
    assert (picture(graph), case.drift) == (picture(twin), "")


def test_a_counter_a_file_and_an_order_are_restored():
    calls, file, recent, log = 0, io.StringIO("a\nb\n"), collections.OrderedDict(a=1, b=2), Log()

    def fn():
        nonlocal calls
        log.add((calls, file.readline(), next(iter(recent))))
        calls += 1
        recent.move_to_end(next(iter(recent)))

    measure(fn, log=log)
    assert set(log.timed) == {(0, "a\n", "a")}
    assert (calls, file.read(), list(recent)) == (1, "b\n", ["b", "a"])


def test_a_tensor_that_is_an_argument_and_an_attribute_stays_one_tensor():
    x, log = torch.ones(1024), Log()
    state = Plain(x=x)
    measure(lambda x, state: log.add(float(x.add_(1)[0] + state.x[0])), x, state)
    assert (set(log.all), x[0]) == ({4}, 2)


@pytest.mark.parametrize("steps", [0, 1])
def test_an_optimizer_and_its_scheduler(steps):
    layer, log = nn.Linear(4, 4), Log()
    optimizer = torch.optim.AdamW(layer.parameters(), lr=1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def step():
        log.add((len(optimizer.state), *scheduler.get_last_lr(), float(layer.bias.detach()[0])))
        layer(torch.ones(4)).square().sum().backward()
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()

    for _ in range(steps):
        step()
    measure(step, log=log)
    assert set(log.timed) == {log.all[steps]}
    assert optimizer.state[layer.bias]["step"] == scheduler.last_epoch == steps + 1


@pytest.mark.parametrize("as_argument", [False, True])
def test_gradients_that_the_call_reads(as_argument):
    weight, log = torch.ones(1024, requires_grad=True), Log()
    weight.grad = gradient = torch.full((1024,), 4.0)

    def clip_and_drop(weight):
        log.add(float(weight.grad[0]))
        weight.grad.div_(2)
        weight.grad = None

    measure(clip_and_drop, weight) if as_argument else measure(lambda: clip_and_drop(weight))
    assert (set(log.all), weight.grad, gradient[0]) == ({4}, None, 2)
    weight.grad = gradient
    assert measure(lambda weight: weight.grad.sum(), weight).value == 2048


def asks_for_a_gradient(x, weight):
    x.requires_grad_()
    (x * weight).sum().backward()


def freezes_afterwards(x, weight):
    (x * weight).sum().backward()
    weight.requires_grad_(False)


def assigns_a_gradient(x, weight):
    x.grad = torch.ones_like(x) if x.grad is None else x.grad + 1


def adds_a_hook(x, weight):
    weight.register_hook(lambda gradient: 2 * gradient)
    (x * weight).sum().backward()


def counts_on_the_tensor(x, weight):
    x.uses = getattr(x, "uses", 0) + 1


@pytest.mark.parametrize("as_arguments", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        asks_for_a_gradient,
        freezes_afterwards,
        assigns_a_gradient,
        adds_a_hook,
        counts_on_the_tensor,
    ],
)
def test_all_of_a_tensor_ends_as_after_one_call(fn, as_arguments):
    def state_after(run):
        tensors = torch.ones(1024), torch.ones(1024, requires_grad=True)
        run(fn, *tensors) if as_arguments else run(lambda: fn(*tensors))
        gradients = [None if each.grad is None else each.grad.sum() for each in tensors]
        hooks = len(tensors[1]._backward_hooks or ())
        return gradients, hooks, [(each.requires_grad, vars(each)) for each in tensors]

    assert state_after(measure) == state_after(lambda fn, *args: fn(*args))


def test_each_call_meets_only_the_hooks_that_the_first_one_met():
    layer, log = nn.Linear(4, 4), Log()

    def hooked(x):
        log.add(len(layer._forward_hooks))
        layer.register_forward_hook(lambda *_: None)
        spend(100)
        return layer(x)

    measure(hooked, torch.ones(4), log=log)
    assert (set(log.timed), len(layer._forward_hooks)) == ({0}, 1)


def test_a_module_whose_parameters_the_call_renames():
    layer = nn.Linear(4, 4)
    measure(lambda: prune.l1_unstructured(layer, "weight", 0.5).weight)
    assert (layer.weight_mask.sum(), len(layer._forward_pre_hooks)) == (8, 1)


def test_views_that_autograd_refuses_to_look_at_are_within_reach():
    flat = torch.ones(8, requires_grad=True)
    state = Plain(views=flat.split(4))

    @torch.no_grad()
    def step():
        flat.mul_(2)
        return state.views[0].sum()

    step()
    assert measure(step).value == 16


def test_an_empty_output_is_resized_only_once():
    out, log = torch.empty(0), Log()

    def square(x):
        log.add(len(out))
        spend(100)
        return torch.square(x, out=out)

    measure(square, torch.ones(8), log=log)
    assert set(log.timed) == {8}


def test_a_retained_gradient_ends_as_after_one_call():
    hidden = 2 * torch.ones(4, requires_grad=True)
    hidden.retain_grad()
    measure(lambda: hidden.sum().backward(retain_graph=True))
    assert hidden.grad.tolist() == [1] * 4


def table():
    spend(50_000)
    return torch.arange(4.0)


@dataclasses.dataclass
class Rotary:
    table: object = None
    length: int = 0
    calls: int = 0

    def __call__(self, x):
        if self.length < 4:
            self.table, self.length = table(), 4
        self.calls += 1
        spend(100)
        return x * self.table


def memoized(x, memo):
    spend(100)
    return x * (memo[4] if 4 in memo else memo.setdefault(4, table()))


def with_scratch(x, state):
    if not hasattr(state, "scratch"):
        state.scratch = table()
    spend(100)
    return state.scratch.copy_(x).sum()


def filled_once(x, state):
    if not state.is_ready:
        state.buffer.copy_(table())
        state.is_ready = True
    spend(100)
    return x * state.buffer


def packed_once(x, state):
    if state.packed is None:
        state.packed, state.raw = state.raw * table(), None
    spend(100)
    return x * state.packed


def test_one_time_set_up_is_neither_undone_nor_timed():
    x, rotary = torch.ones(4), Rotary()
    calls = [[rotary], [memoized, {}], [with_scratch, Plain()]]
    for fn, *args in calls:
        case = measure(fn, x, *args)
        assert (round(case.microseconds), case.drift) == (100, "")
    assert (rotary.calls, rotary.length) == (1, 4)


@pytest.mark.parametrize("fn", [filled_once, packed_once])
def test_a_change_in_place_is_timed_unless_the_test_has_made_it(fn):
    x = torch.ones(4)
    state = Plain(is_ready=False, buffer=torch.zeros(4), packed=None, raw=torch.ones(4))
    assert round(measure(fn, x, state).microseconds) == 50_100
    assert round(measure(fn, x, state).microseconds) == 100


@pytest.mark.parametrize("is_remembered", [False, True])
def test_a_remembered_result_is_no_set_up_but_a_buffer_for_it_is(is_remembered):
    state, log = Plain(result=None), Log()

    def square(x):
        log.add(state.result is None)
        spend(100)
        if state.result is None:
            state.result = x * x
        elif not is_remembered:
            torch.mul(x, x, out=state.result)
        return state.result

    case = measure(square, torch.arange(4.0), log=log)
    assert (set(log.timed), case.value.tolist()) == ({is_remembered}, [0, 1, 4, 9])


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("source", ["a read-only file", "a file", "a view"])
def test_a_result_that_is_only_looked_up_is_never_written(source, tmp_path):
    path, table, state, log = tmp_path / "values", torch.ones(4), Plain(result=None), Log()
    np.ones(4, np.float32).tofile(path)
    sources = {
        "a read-only file": lambda: torch.from_numpy(np.memmap(path, np.float32, "r")),
        "a file": lambda: torch.from_file(str(path), shared=True, size=4),
        "a view": lambda: table[:],
    }

    def load():
        spend(100)
        if state.result is None:
            state.result = sources[source]()
        log.add(float(state.result.sum()))
        return state.result

    measure(load)
    assert set(log.all) == {4}


def test_a_position_that_starts_at_zero_is_no_set_up():
    reader, log = Plain(position=0, total=0, is_done=False), Log()

    def read_to_the_end():
        log.add(reader.position)
        while reader.position < 8:
            reader.total += reader.position
            reader.position += 1
            spend(100)
        reader.is_done = True
        return reader.total

    measure(read_to_the_end, log=log)
    assert (set(log.timed), reader.total) == ({0}, 28)


def test_a_list_that_is_sorted_in_place_is_unsorted_for_each_call():
    def median(values):
        spend(100 if values == sorted(values) else 3700)
        values.sort()
        return values[1]

    values = [3, 1, 2]
    assert round(measure(median, values).microseconds) == 3700
    assert values == [1, 2, 3]


@pytest.mark.parametrize(
    "make", [lambda: torch.eye(4).to_sparse(), lambda: torch.eye(4, dtype=torch.cfloat).conj()]
)
def test_sparse_and_conjugate_tensors_are_restored(make):
    x = make()
    measure(lambda: x.mul_(2))
    assert x.to_dense()[0, 0] == 2


def test_thread_locals_and_proxies_are_restored():
    local, target = threading.local(), Plain(calls=1)
    local.calls, proxy = 1, weakref.proxy(target)

    def count():
        local.calls += 1
        proxy.calls += 1

    measure(count)
    assert (local.calls, target.calls) == (2, 2)


def in_a_class(values):
    return type("Owner", (), {"values": values})(), lambda owner: owner.values


def in_a_context(values):
    variable = contextvars.ContextVar("values")
    variable.set(values)
    return variable, lambda variable: variable.get()


def in_a_weak_dict(values):
    owner = Plain(values=values)
    return weakref.WeakValueDictionary(a=owner), lambda table, _=[owner]: table["a"].values


def in_a_memoizer(values, size):
    pending = [values]
    memoized = functools.lru_cache(size)(lambda: pending.pop())
    memoized()
    return memoized, lambda memoized: memoized()


PLACES = {
    "bounded memoizer": lambda values: in_a_memoizer(values, 8),
    "memoizer": lambda values: in_a_memoizer(values, None),
    "class": in_a_class,
    "context": in_a_context,
    "dict view": lambda values: ({"a": values}.values(), lambda view: next(iter(view))),
    "exception": lambda values: (ValueError(values), lambda error: error.args[0]),
    "memoryview": lambda values: (memoryview(values), lambda view: view.obj),
    "weak dict": in_a_weak_dict,
}


@pytest.mark.parametrize("place", PLACES)
def test_data_is_unsorted_again_wherever_it_is_held(place):
    holder, find = PLACES[place](np.array([3, 1, 2]))
    log = Log()
    log.find = find  # which the walk doesn't enter

    def sort(holder):
        log.add(tuple(log.find(holder)))
        log.find(holder).sort()

    measure(sort, holder, log=log)
    assert (set(log.timed), list(find(holder))) == ({(3, 1, 2)}, [1, 2, 3])


MEMORIES = {
    "objects": lambda path: np.zeros(4, dtype=object),
    "ctypes": lambda path: (ctypes.c_uint8 * 4)(),
    "storage": lambda path: torch.zeros(4).untyped_storage(),
    "mmap": lambda path: mmap.mmap(-1, 4),
    "mapped file": lambda path: np.memmap(path, np.uint8, "w+", shape=4),
    "shared tensor": lambda path: torch.zeros(4, dtype=torch.uint8).share_memory_(),
}


@pytest.mark.parametrize("kind", MEMORIES)
def test_any_memory_ends_as_after_one_call(kind, tmp_path):
    memory, log = MEMORIES[kind](tmp_path / "data"), Log()

    def count(memory):
        log.add(int(memory[0]))
        memory[0] += 1

    measure(count, memory, log=log)
    assert (set(log.timed), memory[0]) == ({0}, 1)


def test_a_mapping_that_is_too_large_to_put_back_is_never_written(tmp_path):
    data = np.memmap(tmp_path / "data", np.uint8, "w+", shape=1 << 30)
    with pytest.raises(CaseError, match=r'args\[0\] maps over 256 MiB for writing.*mode="r"'):
        measure(lambda data: data[:1].fill(1), data)
    assert data[0] == 0
    read_only = np.memmap(tmp_path / "data", np.uint8, "r")
    assert measure(lambda data: spend(1000), read_only).microseconds == pytest.approx(1000)


def test_a_closed_mapping_is_not_read(tmp_path):
    data = np.memmap(tmp_path / "data", np.uint8, "w+", shape=4096)
    data.base.close()
    assert measure(lambda data: spend(1000), data).microseconds == pytest.approx(1000)


LOG_FILE = io.StringIO()


def test_a_file_in_memory_is_put_back_unless_it_is_a_global_log():
    own = io.BytesIO(b"a")

    def append():
        own.seek(0, io.SEEK_END)
        own.write(b"b")
        LOG_FILE.write("c")

    measure(append)
    assert own.getvalue() == b"ab"
    assert LOG_FILE.getvalue().startswith("cc")


SCALE = torch.ones(4)


def test_a_global_that_only_a_method_names_is_restored():
    class Decay(nn.Module):
        def forward(self):
            return SCALE.mul_(0.5)

    measure(Decay())
    assert SCALE.tolist() == [0.5] * 4


@pytest.mark.parametrize("route", ["variable", "submodule", "import"])
def test_a_modules_state_is_restored_however_the_call_names_it(route, monkeypatch):
    package, library = ModuleType("a_package"), ModuleType("a_library")
    library.__file__, package.inner = "a_library.py", library
    library.scale = torch.ones(4)
    monkeypatch.setitem(sys.modules, "a_library", library)

    def imported():
        import a_library

        a_library.scale.mul_(0.5)

    calls = {
        "variable": lambda: library.scale.mul_(0.5),
        "submodule": lambda: package.inner.scale.mul_(0.5),
        "import": imported,
    }
    measure(calls[route])
    assert library.scale.tolist() == [0.5] * 4


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_what_another_process_writes_is_left_alone():
    progress, context = (
        torch.zeros(1, dtype=torch.int64).share_memory_(),
        multiprocessing.get_context("fork"),
    )
    counter, stop, total = progress.numpy(), context.Event(), context.Value("q")

    def work():
        while not stop.wait(0.0002):
            counter[0] += 1
            total.value += 1

    def watch():
        seen = int(progress)
        while int(progress) == seen:  # so that each call overlaps with a write
            pass
        spend(1000)

    process = context.Process(target=work)
    process.start()
    try:
        measure(watch)
    finally:
        stop.set()
        process.join()
    assert int(progress) == total.value


def test_memory_that_another_process_maps_is_never_put_back():
    counts, context = torch.zeros(2).share_memory_(), multiprocessing.get_context("fork")
    stop, log = context.Event(), Log()
    process = context.Process(target=stop.wait)  # it might write at any time
    process.start()
    try:
        measure(lambda: log.add(int(counts[0].add_(1))))
    finally:
        stop.set()
        process.join()
    assert log.all == list(range(1, len(log.all) + 1))


def measure_beside(other, fn, stop):
    thread = threading.Thread(target=other)
    thread.start()
    try:
        measure(fn)
    finally:
        stop.set()
        thread.join()


def test_what_another_thread_writes_is_left_alone():
    server, sent, stop = Plain(weight=torch.ones(4), inbox=[]), Log(), threading.Event()

    def receive():
        while not stop.wait(0.0002):
            server.inbox.append(1)
            sent.add(1)

    def serve():
        count = len(server.inbox)
        while len(server.inbox) == count:  # so that each call overlaps with a write
            stop.wait(0.0001)
        spend(1000)
        return server.weight + 1

    measure_beside(receive, serve, stop)
    assert len(server.inbox) == len(sent.all)


@pytest.mark.parametrize("kind", ["count", "keys", "tensor"])
def test_what_a_thread_can_reach_is_left_alone_however_seldom_it_writes(kind):
    server = Plain(count=0, keys={}, tensor=torch.zeros(1))
    own = Plain(calls=0)
    sent, calls, stop = Log(), Log(), threading.Event()
    writes = {
        "count": lambda: setattr(server, "count", server.count + 1),
        "keys": lambda: server.keys.setdefault(len(server.keys)),
        "tensor": lambda: server.tensor.add_(1),
    }

    def receive():
        while not stop.wait(0.06):
            writes[kind]()
            sent.add(1)

    def serve():
        calls.add(len(sent.all))
        while len(calls.all) <= 2 and len(sent.all) == calls.all[-1]:  # to overlap with a write
            stop.wait(0.001)
        own.calls += 1
        assert server
        spend(1000)

    measure_beside(receive, serve, stop)
    assert server.count + len(server.keys) + int(server.tensor) == len(sent.all)
    assert own.calls == 1


def test_a_thread_that_writes_once_loses_nothing():
    server, stop, start, done = Plain(count=0), *(threading.Event() for _ in range(3))

    def receive():
        start.wait()
        server.count += 1
        done.set()
        stop.wait()

    def serve():
        start.set()
        done.wait()
        spend(1000 + server.count)

    measure_beside(receive, serve, stop)
    assert server.count == 1


def test_a_later_write_that_torch_doesnt_count_is_undone():
    state = Plain(steps=0, average=torch.ones(2 << 20))

    def step():
        spend(1000)
        state.steps += 1
        if state.steps % 5 == 0:
            state.average.data[0] += 1

    measure(step)
    assert (state.steps, state.average[0]) == (1, 1)


def test_a_large_storage_can_still_be_resized():
    buffer = torch.ones(2 << 20)
    measure(lambda: spend(100) or buffer[:4].sum())
    assert len(buffer.resize_(4 << 20)) == 4 << 20


def test_large_data_that_a_call_only_reaches_is_not_copied_in_memory():
    state = Plain(data=torch.ones(16 << 20), step=torch.zeros(1))
    call = Call(lambda: state, (), {})
    device = VirtualCpu(torch.device("cpu"), 1)
    with torch.profiler.profile(profile_memory=True) as profile, undone(call, device):
        state.step += 1
    assert max(event.cpu_memory_usage for event in profile.events()) < state.data.nbytes / 10
    assert state.step == 0


@pytest.mark.parametrize("use", ["set-up", "T", "data", "shape"])
def test_a_tensor_that_is_held_deep_is_cold_if_its_values_are_used(use):
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))  # as another test may have
    state = Plain(inner=Plain(table=None if use == "set-up" else torch.ones(512, 512)))

    def read():
        spend(100)
        if state.inner.table is None:
            state.inner.table = torch.ones(512, 512)
        value = getattr(state.inner.table, use, state.inner.table)
        return len(value) if use == "shape" else value.sum()

    assert bool(measure(read).flushes) == (use != "shape")


def test_all_that_compiled_code_can_reach_is_cold():
    state = Plain(inner=Plain(table=torch.ones(512, 512)))
    total = torch.compile(lambda: state.inner.table.sum(), backend="eager")
    assert measure(lambda: spend(100) or total()).flushes


def test_a_limit_that_is_reached_is_named():
    state = Plain(records=[Plain(index=index) for index in range(60_000)])
    notes = " ".join(measure(lambda state: spend(1000), state).description.notes)
    assert "too many objects: from args[0].records[" in notes


def test_a_lazy_module_is_set_up_once_and_then_restored_like_any_other():
    model = nn.Sequential(nn.LazyLinear(256), nn.LazyBatchNorm1d(), nn.Dropout())
    case = measure(model, torch.rand(4, 256))
    assert (model[1].num_batches_tracked, case.drift) == (1, "")
    assert case.traffic[0] > 256


def drain(state):
    while state.pending:
        state.total += state.pending.pop()
        spend(100)
    return state.total


def scan(state):
    while state.cursor < 3:
        state.cursor += 1
        spend(100)


def visit(state):
    for item in range(3):
        if item not in state.seen:
            state.seen.add(item)
            state.total += 1
            spend(100)


def take(state):
    if state.is_fresh:
        state.is_fresh = False
        spend(300)
        return torch.ones(4)
    return None


def index(state):
    for item in range(3):
        if item not in state.seen:
            state.seen.add(item)
            spend(100)


@pytest.mark.parametrize("fn", [drain, scan, visit, take, index])
def test_consumed_input_is_not_taken_for_set_up(fn):
    state = Plain(pending=[1, 2, 3], total=torch.zeros(()), cursor=0, seen=set(), is_fresh=True)
    assert measure(fn, state).microseconds == pytest.approx(300)


def test_what_setup_resets_is_left_to_it():
    pool, counter, log = collections.deque(), Plain(calls=0), Log()

    def fn():
        log.add((len(pool), counter.calls))
        counter.calls += 1
        pool.popleft().backward()

    x = torch.ones(4, requires_grad=True)
    measure(fn, setup=lambda: pool.append(x.exp().sum()), log=log)
    assert (set(log.timed), counter.calls, len(pool)) == ({(1, 0)}, 1, 0)


def test_restoring_objects_can_be_switched_off():
    state = Plain(calls=0)
    measure(lambda: setattr(state, "calls", state.calls + 1), options={"restore": False})
    assert state.calls > 10


def test_only_what_changed_is_copied_again(monkeypatch):
    model, copied, copy_ = (
        Plain(weight=torch.ones(1 << 20), step=torch.zeros(1)),
        [],
        torch.Tensor.copy_,
    )
    monkeypatch.setattr(torch.Tensor, "copy_", lambda a, b: copied.append(a.nbytes) or copy_(a, b))
    measure(lambda model: model.step.add_(model.weight[0]), model)
    assert set(copied) == {4}


def total(batches):
    return sum(batch.sum() for batch in batches)


def work_through(items):
    for _ in items:
        spend(100)


def filled_queue():
    (items := queue.Queue()).put(1)
    return items


BATCHES = [torch.ones(4), torch.ones(4) * 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: (total, iter(BATCHES)),
        lambda: (work_through, (n for n in range(3))),
        lambda: (work_through, zip(BATCHES, map(str, BATCHES), strict=True)),
        lambda: (work_through, iter(torch.utils.data.DataLoader(BATCHES))),
        lambda: (lambda items: items.empty() or items.get(), filled_queue()),
    ],
    ids=["list", "generator", "zip", "loader", "queue"],
)
def test_an_iterator_that_ran_out_is_named(make):
    assert "args[0] has run out" in measure(*make()).drift


def test_a_cache_that_grows_out_of_reach_is_seen():
    cache = ModuleType("installed")
    cache.keys = torch.ones(1, 64)

    def decode():
        cache.keys = torch.cat([cache.keys, cache.keys[:1]])

    assert "a late call allocates" in measure(decode).drift


HISTORY, JOBS = [], []


def test_a_global_without_tensors_is_restored_only_if_it_is_consumed():
    def run_jobs():
        while JOBS:
            spend(JOBS.pop())

    def remember():
        HISTORY.append(1)
        spend(10 * len(HISTORY))

    JOBS[:] = 100, 200
    assert measure(run_jobs).microseconds == pytest.approx(300)
    assert "Calls change HISTORY, which we can't put back" in measure(remember).drift


def test_a_source_out_of_reach_that_ran_dry_shows_in_the_result():
    database = sqlite3.connect(":memory:")
    database.executescript("create table t(k); insert into t values (1), (2)")
    drift = measure(lambda: database.execute("delete from t").rowcount).drift
    assert "they return 0, where the first call returned 2" in drift
    database.close()


@pytest.mark.parametrize("start", range(20))
def test_a_periodic_cost_is_no_drift_whichever_call_meets_it(start):
    class Steps:
        count = start

    def step():
        Steps.count += 1
        if Steps.count % 20 == 0:
            torch.ones(999).sum()

    assert measure(step).drift == ""


def test_a_repeat_that_raises_says_so():
    with pytest.raises(CaseError, match="the first call worked, and a repeat raised StopIteration"):
        measure(next, iter(BATCHES))


@pytest.mark.parametrize(
    "make",
    [
        lambda: functools.partial(lambda data: next(data).sum(), itertools.cycle(BATCHES)),
        lambda: lambda: torch.rand(4096).gt(0.9).nonzero(),
        lambda: functools.partial(torch.rand, 1, generator=torch.Generator()),
        lambda: random.Random(0).random,
        lambda: lambda: torch.empty(4096),
        lambda: functools.partial(
            lambda n: next(n) % 7 or torch.ones(999).sum(), itertools.count(1)
        ),
        lambda: functools.partial(lambda file: (file.seek(0), file.read()), io.BytesIO(b"ab")),
    ],
    ids=["cycle", "random size", "generator", "random", "uninitialized", "periodic", "rewinds"],
)
def test_calls_that_differ_harmlessly_are_not_called_out(make):
    assert measure(make()).drift == ""


def slow_helper():
    spend(5000)


HELPER = slow_helper


def test_a_global_that_only_an_import_replaces_stays(monkeypatch):
    monkeypatch.setitem(globals(), "HELPER", slow_helper)
    imports = iter([True])

    def call():
        global HELPER
        if next(imports, False):
            HELPER = int
        HELPER()
        spend(1000)

    log = Log()
    measure(lambda: call() or log.add(HELPER), log=log)
    assert set(log.timed) == {int}
