"""A failure says where its time went. Time passes by steps and operators; see `virtual_machine`."""

import json

import pytest
from repositories import commit

MODEL = """
    from torch import nn

    class Slow(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x): return x.clone()

        @staticmethod
        def backward(ctx, gradient): return extra(gradient, "backward")

    @torch.library.custom_op("ours::op", mutates_args=())
    def custom(x: torch.Tensor) -> torch.Tensor: return extra(x, "custom").clone()

    def extra(x, kind):
        if kind == KIND:
            spend(3000)
            for _ in range(400 if kind == "python" else 60):
                x = x.sin().cos() if kind != "python" else x  # the extra work
        return x

    class Mlp(nn.Module):
        def __init__(self, planted):
            super().__init__()
            self.up, self.planted = nn.Linear(4, 4), planted

        def forward(self, x):
            spend(1000)
            if self.planted:
                x = Slow.apply(extra(extra(x, "operators"), "python")) + custom(x.detach())
            return self.up(x)

    def build():
        layers = [nn.ModuleDict({"mlp": Mlp(index == 2)}) for index in range(4)]
        return Model(layers)

    class Model(nn.Module):
        def __init__(self, layers):
            super().__init__()
            self.layers = nn.ModuleList(layers)

        def forward(self, x):
            for layer in self.layers:
                x = layer["mlp"](x)
            return x
"""
TEST = """
    import library

    @pytest.mark.devperf(checks="time", mode="full")
    def test_model(devperf): devperf(library.build(), torch.ones(2, 4))
"""


def planted(project, kind):
    return project.write(f"    KIND = {kind!r}{MODEL}", "library.py")


@pytest.mark.parametrize(
    ("kind", "what"),
    [
        ("operators", "(Sin|Cos)Backward0"),
        ("python", "Python in extra"),
        ("backward", r"aten::(sin|cos)\(\[2, 4\]\) in SlowBackward"),
        ("custom", r"aten::(sin|cos)\(\[2, 4\]\) in ours::op"),
    ],
)
def test_a_failure_names_the_module_the_operator_and_the_line(project, kind, what):
    project.write(TEST)
    planted(project, None)
    assert project.run("--devperf-update", process="forked", WHERE=1).ret == 0
    lines = planted(project, kind).read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if "the extra work" in line)
    result = project.run("--devperf", process="forked", WHERE=1)
    assert "of the extra time is in layers.2.mlp, led by " in result.cases[0]["reason"]
    result.stdout.re_match_lines(
        ["  where the extra time went:", r" +\d+%  layers.2.mlp$", rf" +\d+%  {what}$"]
    )
    assert f"library.py:{number}: x = x.sin()" in result.text


def test_a_paired_run_does_too_and_its_profile_has_the_modules(project):
    project.write(TEST)
    planted(project, None)
    commit(project)
    planted(project, "operators")
    options = "--devperf-against=HEAD", "--devperf-profile=traces"
    [case] = project.run(*options, process="forked", WHERE=1).cases
    assert "is in layers.2.mlp, led by" in case["reason"]
    [trace] = (project.path / "traces").iterdir()
    names = {event["name"] for event in json.loads(trace.read_text())["traceEvents"]}
    assert {"layers.2.mlp", "layers.0.mlp.up"} <= names


def test_a_pass_takes_no_breakdown_and_an_update_adds_missing_shares_once(project):
    project.write("def test_it(devperf): devperf(kernel, X)")
    project.run("--devperf-update")
    [old] = project.baselines().values()
    assert project.run("--devperf", WHERE=1).cases[0]["measurement"]["breakdown"] == []
    assert "the next update adds that" in project.run("--devperf", WHERE=1, SLOWDOWN=2).text
    recorded = [project.run("--devperf-update", WHERE=1).cases[0]["recorded"] for _ in range(2)]
    [new] = project.baselines().values()
    assert (recorded, new.keys() - old.keys()) == ([True, False], {"shares"})


def test_a_compiled_region_is_looked_into_and_not_compiled_again(project):
    project.write("""
        def test_it(devperf):
            graphs = []
            backend = lambda graph, inputs: graphs.append(graph) or graph
            devperf(torch.compile(lambda x: x.sin() @ x.T, backend=backend), X[:4])
            assert len(graphs) == 1
    """)
    result = project.run("--devperf-update", "-Wignore", process="forked", WHERE=1)
    operators = {place["operator"] for place in result.cases[0]["measurement"]["breakdown"]}
    assert (result.ret, "aten::matmul([4, 1024], [1024, 4])" in operators) == (0, True)
