"""`devperf doctor`, with real pytest runs. The devices' times are virtual."""

import dataclasses
import json
import random

import forked
import pytest
import synthetic

from pytest_devperf.cli import main
from pytest_devperf.cli.doctor.tolerance import supported_tolerance

PLUGIN = """
    import time, virtual_machine
    from pytest_devperf import clock
    pytest_plugins = "virtual_machine"

    def pytest_runtest_setup(item):
        if item.name == os.environ.get("HANGS"):
            time.sleep(600)
        if item.name == "test_streams":
            torch.mm = lambda *args, mm=torch.mm, **kwargs: (spend(100), mm(*args, **kwargs))
        if item.name == "test_timers":
            clock.now = lambda: virtual_machine.Clock.now
            torch.mm = lambda *args, **kwargs: spend(100)
            if os.environ.get("BLIND"):
                virtual_machine.VirtualCpu.time = lambda self, work: 1e-5
"""


@pytest.fixture
def doctor(project, monkeypatch, capsys):
    project.write(PLUGIN, "plugins/doctored.py")
    monkeypatch.setenv("PYTHONPATH", str(project.path / "plugins"), prepend=":")
    monkeypatch.setenv("PYTEST_PLUGINS", "doctored")
    monkeypatch.setattr("pytest_devperf.cli.doctor.examination.Popen", forked.popen)

    def run(*options):
        code = main(["doctor", "--device=cpu", "--json=found.json", *options])
        found = json.loads((project.path / "found.json").read_text()) if code != 2 else {}
        outcomes = {check["name"]: check["outcome"] for check in found.get("checks", ())}
        return code, outcomes, "".join(capsys.readouterr())

    return run


def test_a_steady_machine_supports_a_tight_tolerance(doctor):
    code, outcomes, text = doctor("--timeout=300")
    assert (code, outcomes.pop("graphs"), set(outcomes.values())) == (0, "skipped", {"ok"})
    assert list(outcomes) == ["timers", "streams", "ranks", "process", "noise"]
    assert "supports --devperf-tolerance=5." in text


def test_a_wrong_timer_and_a_hang_are_named(doctor, monkeypatch):
    monkeypatch.setenv("BLIND", "1")
    monkeypatch.setenv("HANGS", "test_ranks")
    code, outcomes, text = doctor("--timeout=8")
    assert (code, outcomes["timers"], outcomes["ranks"]) == (1, "failed", "failed")
    assert "4 times the work reads 1.00 times" in text
    assert "no end within 8 s" in text
    assert "supports" not in text


@pytest.mark.parametrize(
    ("option", "message"),
    [("--device=gpu", "--device: unknown device type"), ("--timeout=x", "--timeout: ")],
)
def test_bad_options(doctor, option, message):
    code, _, text = doctor(option)
    assert (code, message in text) == (2, True)


@pytest.mark.parametrize(
    ("spread", "change", "tolerance"), [(0.3, 1, 2.5), (1, 1, 10), (1, -12, 15), (60, 0, None)]
)
def test_the_tolerance_covers_the_spread_and_what_was_seen(spread, change, tolerance):
    baseline = dataclasses.replace(
        synthetic.baseline(random.Random(0)), spread_pct=spread, processes=4
    )
    assert supported_tolerance([baseline], [change]) == tolerance
