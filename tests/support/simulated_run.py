"""The real gate and the real update, on workers whose samples come from a model of a machine.

Only the processes are made up: they answer the real messages. All the noise follows Student's t
with three degrees of freedom, whose tails are heavy, and one sample in twenty is interrupted.
"""

import contextlib
import dataclasses
import math
import random

from synthetic import DESCRIPTION

from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.gate.case_count import CaseCount
from pytest_devperf.gate.case_run import CaseRun
from pytest_devperf.gate.fresh import FreshProcesses
from pytest_devperf.gate.gate import Gate
from pytest_devperf.gate.recording import Recorder
from pytest_devperf.gate.variants import Base, Variant
from pytest_devperf.records.limits import PeakBandwidth
from pytest_devperf.records.origin import Origin
from pytest_devperf.records.readings import Block
from pytest_devperf.settings import Settings
from pytest_devperf.store.baselines import BaselineStore
from pytest_devperf.workers import messages
from pytest_devperf.workers.group import Target

CLASS = "cpu-made-up-1t"


@dataclasses.dataclass
class Machine:
    """Each scale multiplies a t variable, whose SD is 1.7, to give a logarithm of a time."""

    rng: random.Random
    process_scale: float = 0.012
    block_scale: float = 0.012
    busy: float = 0.3  # the share of the time in which a sibling thread slows the core by 70%
    weights: tuple = (0.7, 0.3)  # how much the kernel depends on the core, and on the memory

    def noise(self, scale):
        return scale * self.rng.gauss(0, 1) / math.sqrt(self.rng.gammavariate(1.5, 2) / 3)

    def state(self):
        core = math.log(1.7) * (self.rng.random() < self.busy) + self.noise(0.006)
        return core, self.noise(0.05)

    def sample(self, level, state):
        interruption = self.rng.paretovariate(2) if self.rng.random() < 0.05 else 1
        effect = sum(weight * part for weight, part in zip(self.weights, state, strict=True))
        return 1e-3 * math.exp(level + effect + self.noise(0.02)) * interruption


class Case:
    """A kernel in one process, which has an offset of its own."""

    description, work, value = DESCRIPTION, DESCRIPTION.work, None

    def __init__(self, machine, slowdown):
        self.machine = machine
        self.level = math.log(slowdown) + machine.noise(machine.process_scale)

    def prepared(self, request):
        return contextlib.nullcontext(self)

    def block(self):
        machine = self.machine
        state, level = machine.state(), self.level + machine.noise(machine.block_scale)
        probes = {"dispatch": 2e-5 * math.exp(state[0]), "memory": 5e-5 * math.exp(state[1])}
        return Block(tuple(machine.sample(level, state) for _ in range(5)), probes, 0.03)

    def turn(self, core, batches):
        if self.machine.rng.random() < 0.05 or not hasattr(self.machine, "shared_state"):
            self.machine.shared_state = self.machine.state()  # both sides meet it
        return self.machine.sample(self.level, self.machine.shared_state)

    def details(self):
        return {}

    def breakdown(self):
        return ()


@dataclasses.dataclass
class Worker:
    machine: Machine
    slowdown: float
    alive = True

    def ask(self, order, allowance):
        match order:
            case messages.RunTest():
                return {0: messages.Offer(CaseOptions(), DESCRIPTION.work)}
            case messages.Open():
                self.case = Case(self.machine, self.slowdown)
                return {0: messages.Opened(DESCRIPTION)}
            case messages.Advance():
                return {0: messages.Ended("passed")}
        return {0: messages.carry_out(order, self.case)}

    def wait_until_ready(self):
        pass


@dataclasses.dataclass
class Pool:
    machine: Machine
    slowdown: float

    def group(self, target, slot, size):
        return Worker(self.machine, 1 if target.is_base else self.slowdown)

    def hand_fixtures_to(self, group):
        pass

    def release_slot(self, slot, size):
        pass


def given_limit(description):
    return PeakBandwidth(10, "given")


def run(folder, machine, cases, slowdown=1.0, **options):
    """The results of one run of so many cases, with baselines in the folder."""
    settings, store = Settings(str(folder), measure=True, **options), BaselineStore(folder)
    pool, names = Pool(machine, slowdown), [f"test_it.py::test_{n}" for n in range(cases)]
    head = FreshProcesses(pool, lambda: Target("a fresh process", "", {}, None))
    at_base = FreshProcesses(pool, lambda: Target("the base", "", {}, None, is_base=True))
    base = Base(lambda: [Variant(at_base, "own")], lambda *libraries: None)
    gate = Gate(store, CaseCount(names), head, base if settings.paired else None)
    trials = []
    for name in names:
        origin = Origin(name, None, "cpu", CLASS, "CPU", "Made up")
        case_run = CaseRun(name, origin, CaseOptions(), settings, given_limit, 0)
        trials.append(gate.begin(case_run, Case(machine, slowdown), lambda result: None))
    gate.confirm(trials, lambda message: None)
    results = [trial.result for trial in trials]
    if settings.update:
        return Recorder(settings, head, lambda message: None).record(store, results, 0)
    return results
