import json
import random

import pytest
import torch
from simulated_device import SimulatedDevice

from pytest_devperf import Step
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.calls.prepared import Request
from pytest_devperf.cases.pipelines.case import PipelineCase
from pytest_devperf.cases.pipelines.schedule import Schedule
from pytest_devperf.devices import open_device
from pytest_devperf.errors import InputError


def nothing():
    pass


def dependencies(*steps):
    plan = Schedule(steps, {}).plan
    return [(d.earlier, d.later, d.hazard, d.means) for d in plan.dependencies], plan


def test_dependencies_are_classed():
    host, x = torch.ones(4), torch.ones(4)
    found, plan = dependencies(
        Step.to_device(host, x),
        Step(nothing, reads=x, writes="y"),
        Step(nothing, reads=["y", x], writes="z"),
        Step(nothing, reads="z", writes="w", stream="host"),
        Step(nothing, reads="w", writes=x, ring=1),
    )
    assert found == [
        (0, 1, "read after write", "event"),
        (1, 2, "read after write", "direct"),
        (0, 2, "read after write", "event"),
        (2, 3, "read after write", "sync"),
        (3, 4, "read after write", "direct"),
        (1, 4, "write after read", "event"),
        (2, 4, "write after read", "event"),
        (0, 4, "write after write", "event"),
    ]
    assert [step.stream for step in plan.steps] == ["h2d", "compute", "compute", "host", "comm1"]
    assert [step.waits_for for step in plan.steps] == [(), (0,), (), (2,), (0, 2)]
    assert [step.records_event for step in plan.steps] == [True, False, True, False, False]


def test_only_shared_memory_and_real_reads_need_an_event():
    x = torch.ones(8)
    found, _ = dependencies(
        Step(nothing, writes=[x[:4], "y"], stream="a"),
        Step(nothing, writes=x[4:], stream="b"),
        Step(nothing, shapes=[x, "y"], stream="c"),
        Step(nothing, reads=x[3:5], stream="d"),
    )
    assert [pair[:2] for pair in found] == [(0, 3), (1, 3)]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([], "no steps"),
        ([nothing], "must be a Step"),
        ([Step(nothing, writes="grads"), Step(nothing, reads="grad")], "nothing provides.*'grads'"),
        ([Step(nothing, reads=[3])], "expected tensors or names"),
        ([Step(lambda x, y: x, reads=torch.ones(1))], "takes 2 arguments"),
    ],
)
def test_bad_steps(steps, message):
    with pytest.raises(InputError, match=message):
        Schedule(steps, {})


@pytest.fixture(params=["cpu", "simulated"])
def device(request):
    device = open_device("cpu", 1) if request.param == "cpu" else SimulatedDevice()
    yield device
    device.streams._close()


def random_steps(seed, memory, launch):
    rng, steps = random.Random(seed), []
    for number in range(30):
        a, b, out = (memory[start : start + 4] for start in rng.choices(range(0, 21, 2), k=3))
        stream = rng.choice(["compute", "h2d", "d2h", "comm", "host"])

        def effect(a=a, b=b, out=out, number=number):
            out.copy_((3 * a + b + number) % 1009)

        fn = effect if stream == "host" else lambda effect=effect: launch(effect)
        steps.append(Step(fn, reads=[a, b], writes=out, stream=stream))
    return steps


@pytest.mark.parametrize("seed", range(25))
def test_random_pipelines_give_the_values_of_their_steps_in_order(device, seed):
    def launch(effect):
        device.gpu.kernel(1e-3, effect) if hasattr(device, "gpu") else effect()

    expected, actual = torch.arange(24), torch.arange(24)
    for step in random_steps(seed, expected, lambda effect: effect()):
        step.fn()
    Schedule(random_steps(seed, actual, launch), {}).run(device)
    device.synchronize()
    assert actual.tolist() == expected.tolist()


def test_named_values_and_a_failing_step(device):
    steps = [
        Step(lambda x: (x + 1, x + 2), reads="x", writes=["a", "b"], stream="one"),
        Step(lambda a, b: a * b, reads=["a", "b"], writes="a", stream="two"),
    ]
    assert Schedule(steps, {"x": 1}).run(device) == {"x": 1, "a": 6, "b": 3}
    with pytest.raises(TypeError):
        Schedule(steps, {"x": None}).run(device)
    device.synchronize()


def test_times_overlap_and_timeline(tmp_path):
    device = SimulatedDevice()
    steps = [Step(lambda: device.gpu.kernel(4e-3), stream=name, name=name) for name in ("a", "b")]
    case = PipelineCase(steps, {}, Conditions(device, CaseOptions()), None)
    with case.prepared(Request()) as prepared:
        prepared.block()
        prepared.details()
    result = case.outcome()
    assert result.serial_seconds == pytest.approx(8e-3, rel=0.01)
    assert result.overlapped_seconds == pytest.approx(4e-3, rel=0.01)
    assert result.overlap_pct == pytest.approx(50, abs=0.5)
    result.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [(e["name"], e["tid"], round(e["dur"], -2)) for e in events if e["ph"] == "X"]
    assert spans == [("a", 0, 4000), ("b", 1, 4000)]
