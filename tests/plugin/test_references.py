"""References, modes and floors on the speed-up, through real pytest runs."""

import pytest

LIBRARY = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        spend(300 * float(os.environ.get("SLOWDOWN", 1)))
        context.save_for_backward(x)
        return x * x + float(os.environ.get("OFFSET", 0))

    @staticmethod
    def backward(context, gradient):
        spend(500)
        return gradient * context.saved_tensors[0] * float(os.environ.get("SLOPE", 2))

def fused(x):
    return Square.apply(x)

def eager(x):
    spend(600)
    y = x * x
    if y.requires_grad:
        y.register_hook(lambda gradient: spend(1500))
    return y

def test_square(devperf):
    x = torch.randn(256, 512, requires_grad=True)
    devperf.configure(reference=eager, mode=MODES, min_speedup=1.5)
    y = devperf(fused, x)
    assert x.grad is None
    y.sum().backward()
    assert torch.allclose(x.grad, 2 * x)
"""
ALL = "MODES = 'forward', 'backward', 'full'\n"


def test_each_mode_is_a_case_with_its_own_time_and_speedup(project):
    project.write(ALL + LIBRARY)
    result = project.run("--devperf-update")
    assert result.ret == 0
    names = [case["id"].rpartition("::")[2] for case in result.cases]
    assert names == ["forward", "backward", "full"]
    assert [case["row"]["Avg latency(us)"] for case in result.cases] == [300, 500, 800]
    assert [case["speedup"] for case in result.cases] == [2, 3, 2.625]
    sizes = [(c["work"]["read_bytes"] >> 19, c["work"]["write_bytes"] >> 19) for c in result.cases]
    assert sizes == [(1, 1), (2, 1), (2, 2)]
    assert {c["measurement"]["description"]["signature"]["cache"] for c in result.cases} == {"cold"}
    assert "2.00× as fast as eager" in result.text
    assert all("speedup" not in entry["checks"] for entry in project.baselines().values())
    assert project.run("--devperf").verdicts == ["pass"] * 3
    assert project.run().ret == 0


def test_a_floor_needs_no_baseline_and_no_update_accepts_it(project):
    project.write("MODES = 'forward'\n" + LIBRARY)
    for option in ("--devperf", "--devperf-update"):
        result = project.run(option, SLOWDOWN=1.5)
        assert (result.ret, result.verdicts) == (1, ["regressed"])
        assert "1.33× as fast as eager in 3 processes, below min_speedup=1.5" in result.text
    assert "not recorded: it is below min_speedup" in result.text
    assert project.run("--devperf-checks=no-speedup", SLOWDOWN=1.5).verdicts == ["new"]


@pytest.mark.parametrize("options", [(), ("--devperf",)])
@pytest.mark.parametrize(
    ("fault", "message"),
    [({"OFFSET": 0.01}, "wrong output: element"), ({"SLOPE": 2.1}, "wrong gradient of argument 1")],
)
def test_wrong_numbers_fail_with_and_without_the_gate(project, options, fault, message):
    project.write(ALL + LIBRARY)
    result = project.run(*options, **fault)
    assert (result.ret, message in result.text) == (1, True)
    assert result.verdicts[-1:] == ["error"] * len(options)


def test_the_forward_pass_is_new_when_other_modes_come(project):
    project.write("MODES = None\n" + LIBRARY)
    project.run("--devperf-update")
    project.write(ALL + LIBRARY)
    result = project.run("--devperf")
    assert (result.ret, result.verdicts[0]) == (1, "new")
    project.run("--devperf-update-only=new", "--devperf-prune")
    assert project.run("--devperf").ret == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("devperf.configure(mode='bwd')", "mode: unknown mode 'bwd'"),
        ("devperf.configure(reference=X)", "reference: expected a callable, got a Tensor"),
        ("devperf.configure(min_speedup=0)", "expected a factor above zero"),
        ("devperf.configure(rtol={'half16': 1})", "'half16' is no dtype"),
        ("devperf.configure(min_speedup=2); devperf(steady, X)", "min_speedup needs a reference"),
        ("devperf.configure(mode='full'); devperf(torch.argmax, X)", "it has no backward pass"),
        (
            "devperf.configure(reference=len); devperf(torch.add, X, X)",
            "the reference can't be run",
        ),
        ("devperf.configure(reference=abs); devperf.tune({'a': abs}, X)", "takes no reference"),
    ],
)
def test_bad_input_is_explained(project, line, message):
    project.write(f"def test_it(devperf):\n    {line}")
    result = project.run("--devperf")
    assert (result.ret, message in result.text, "Traceback" in result.text) == (1, True, False)


def test_an_operators_gradients_are_checked(project):
    project.write("""
        def right(x):
            return x.softmax(-1)

        def lacks_the_sums_gradient(x):
            return x.exp() / x.exp().sum(-1, keepdim=True).detach()

        @pytest.mark.parametrize("impl", [None, right, lacks_the_sums_gradient])
        def test_it(devperf, impl):
            devperf.configure(min_speedup=0.5)
            devperf.op("softmax", [[64, 128]], impl=impl, mode=("forward", "backward"))
    """)
    result = project.run("--devperf-max-time=0.1")
    assert result.verdicts == ["new"] * 5 + ["error"]
    assert "wrong gradient of argument 1" in result.cases[-1]["reason"]
    assert result.cases[3]["speedup"] == 1
    project.run().assert_outcomes(passed=2, failed=1)


def test_a_race_in_each_mode_stores_the_winner_of_the_fullest(project):
    project.write(
        ALL
        + LIBRARY.partition("def test_")[0]
        + """
def quick_forward(x):
    y = x * x
    spend(10)
    y.register_hook(lambda gradient: spend(5000)) if y.requires_grad else None
    return y

def test_it(devperf):
    candidates = {"eager": eager, "fused": fused, "quick_forward": quick_forward}
    candidates["no_gradient"] = lambda x: spend(1) or (x * x).detach()
    tuning = devperf.tune(candidates, X, mode=MODES)
    assert tuning.candidates["no_gradient"].reason.startswith("no gradient of argument 1")
"""
    )
    result = project.run("--devperf-update")
    races = [case["measurement"]["details"]["tuning"] for case in result.cases]
    assert (result.ret, [race["winner"] for race in races]) == (
        0,
        ["quick_forward", "fused", "fused"],
    )
    assert '"fused"' in next((project.path / "baselines/tuning").glob("*.json")).read_text()


def test_there_is_a_result_only_with_the_gate(project):
    project.write("""
        def test_it(devperf, pytestconfig):
            calls, x = [], X.clone()
            devperf.configure(reference=lambda x: spend(3000) or x + 1)
            devperf(lambda x: calls.append(1) or steady(x), x)
            result = devperf.result
            assert len(calls) == 1
            if pytestconfig.getoption("devperf_json"):
                assert result.row["Avg latency(us)"] == 1000
                assert (result.speedup, result.peak_memory_bytes >> 20) == (3, 1)
            else:
                assert result is None
    """)
    assert project.run().ret == project.run("--devperf").ret == 0


def test_a_reference_compares_results_of_any_shape_and_all_writes(project):
    project.write("""
        import dataclasses, types

        @dataclasses.dataclass
        class Output:
            value: torch.Tensor

        def as_dataclass(op):
            return lambda x, state: Output(op(x))

        def into_a_closure(op, out=torch.empty(8)):
            return lambda x, state: out.copy_(op(x)) is None

        def onto_an_argument(op):
            return lambda x, state: setattr(state, "keys", op(x))

        def dropped(op):
            return lambda x, state: [op(x), None][1]

        @pytest.mark.parametrize("op", [torch.sin, torch.cos])
        @pytest.mark.parametrize("way", [as_dataclass, into_a_closure, onto_an_argument, dropped])
        def test_it(devperf, way, op):
            devperf.configure(reference=way(torch.sin))
            devperf(way(op), torch.rand(8), types.SimpleNamespace())
    """)
    result = project.run("--devperf")
    assert result.verdicts == ["new", "error"] * 3 + ["error"] * 2
    assert "nothing to compare" in result.cases[-1]["reason"]


def test_an_output_may_be_an_input_too(project):
    project.write("""
        @pytest.mark.parametrize("op", [torch.add, torch.mul])
        def test_it(devperf, op):
            x = torch.rand(8)
            devperf.configure(reference=torch.add)
            devperf(op, x, torch.rand(8), out=x)
    """)
    assert project.run("--devperf").verdicts == ["new", "error"]


def test_the_example_library_is_right(project, pytestconfig):
    example = pytestconfig.rootpath / "examples/kernel_library"
    options = "-p", "no:cacheprovider", "--devperf-device=cpu", "-k", "256", str(example)
    project.run(*options, process="forked").assert_outcomes(passed=3, skipped=1)


def test_every_operator_with_a_gradient_agrees_with_its_reference(project):
    project.write("""
        from pytest_devperf.ops.workloads.suites import SUITES
        PROBLEMS = list(SUITES["smoke"].problems(1 << 19))

        @pytest.mark.parametrize("p", PROBLEMS, ids=lambda problem: problem.operator)
        def test_it(devperf, p):
            devperf.op(p.operator, p.shapes, p.dtype, mode="backward", **p.params)
    """)
    result = project.run("--tb=line", "-rf")
    failed = [line for line in result.outlines if line.startswith("FAILED")]
    assert [line for line in failed if "has no" not in line] == []
    assert result.parseoutcomes()["passed"] >= 25
