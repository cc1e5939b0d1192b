"""The real gate and the real update, on workers whose samples come from a model of a machine.

Only the processes are made up: they answer the real messages. A case's offset in a process has a
part that its whole run shares. The defaults are fitted to recorded runs, with `--plan noise` of
the accuracy benchmark. Offsets have a kurtosis of 4.5, and blocks and samples have heavier tails.
"""

import contextlib
import dataclasses
import math
import random

from synthetic import DESCRIPTION

from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.records.fingerprint import CODE, Fingerprint
from pytest_devperf.records.origin import Origin
from pytest_devperf.records.peaks import PeakBandwidth
from pytest_devperf.records.readings import Block
from pytest_devperf.runner.case_run import CaseCount, CaseRun
from pytest_devperf.runner.confirming_runs import Workers
from pytest_devperf.runner.gate import Gate
from pytest_devperf.runner.recording import Recorder
from pytest_devperf.runner.settings import Settings
from pytest_devperf.runner.sources.old_code import OldCode
from pytest_devperf.runner.sources.variants import Base, Variant
from pytest_devperf.runner.workers import messages
from pytest_devperf.runner.workers.group import Recipe
from pytest_devperf.verdicts.baselines.store import BaselineStore

CLASS = "cpu-made-up-1t"


def described(code=1, torch=1):
    fingerprint = Fingerprint(code=(f"{CODE}=#{code}",), environment=(f"torch={torch}",))
    return dataclasses.replace(DESCRIPTION, fingerprint=fingerprint)


RECORDED = described()
CHANGES = {None: RECORDED, "code": described(code=2), "torch": described(torch=2)}


@dataclasses.dataclass
class Machine:
    """Each SD is of the logarithm of a time."""

    rng: random.Random
    process_sd: float = 0.02
    shared: float = 0.3  # the part of that variance which a whole run has in common
    block_sd: float = 0.015
    busy: float = 0.3  # the share of the time in which a sibling thread slows the core by 70%
    weights: tuple = (0.7, 0.3)  # how much the kernel depends on the core, and on the memory

    def noise(self, sd, df=3):
        """From Student's t."""
        t = self.rng.gauss(0, 1) / math.sqrt(self.rng.gammavariate(df / 2, 2) / df)
        return sd * t * math.sqrt((df - 2) / df)

    def offset(self, share):
        return self.noise(self.process_sd * math.sqrt(share), df=8)

    def state(self):
        core = math.log(1.7) * (self.rng.random() < self.busy) + self.noise(0.01)
        return core, self.noise(0.08)

    def sample(self, level, state):
        interruption = self.rng.paretovariate(2) if self.rng.random() < 0.05 else 1
        effect = sum(weight * part for weight, part in zip(self.weights, state, strict=True))
        return 1e-3 * math.exp(level + effect + self.noise(0.03)) * interruption


class Case:
    """A kernel in one process, which has an offset of its own."""

    work, value = DESCRIPTION.work, None

    def __init__(self, machine, run_level, description=RECORDED):
        self.description = description
        self.machine = machine
        self.level = run_level + machine.offset(1 - machine.shared)

    def prepared(self, request):
        return contextlib.nullcontext(self)

    def block(self):
        machine = self.machine
        state, level = machine.state(), self.level + machine.noise(machine.block_sd)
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
    run_offsets: dict  # by test
    alive = True

    def ask(self, order, allowance):
        match order:
            case messages.RunTest():
                self.level = math.log(self.slowdown) + self.run_offsets[order.test]
                return {0: messages.Offer(CaseOptions(), DESCRIPTION.work)}
            case messages.Open():
                self.case = Case(self.machine, self.level)
                return {0: messages.Opened(RECORDED)}
            case messages.Advance():
                return {0: messages.Ended("passed")}
        return {0: messages.carry_out(order, self.case)}

    def wait_until_ready(self):
        pass


@dataclasses.dataclass
class Pool:
    machine: Machine
    slowdown: float
    run_offsets: dict

    def group(self, target, slot, size):
        return Worker(self.machine, 1 if target.is_base else self.slowdown, self.run_offsets)

    def hand_fixtures_to(self, group):
        pass

    def release_slot(self, slot, size):
        pass


class Repository:
    """Its one commit has the recorded code."""

    own_packages = ()

    def __init__(self, processes):
        self.sides = [processes]

    def old_code(self, origin, recorded):
        def nothing(*arguments):
            pass

        return OldCode("0" * 40, False, self.sides[0], nothing, nothing, nothing, "")


def given_peak(description):
    return PeakBandwidth(10, "given")


def run(folder, machine, cases, slowdown=1.0, changed=None, **options):
    """The results of one run of so many cases, with baselines in the folder.

    `changed` names one of `CHANGES`. Without one the stored times decide, as on an accelerator.
    """
    settings, store = Settings(str(folder), measure=True, **options), BaselineStore(folder)
    names = [f"test_it.py::test_{n}" for n in range(cases)]
    run_offsets = {name: machine.offset(machine.shared) for name in names}
    pool = Pool(machine, slowdown, run_offsets)
    head = Workers(pool, lambda: Recipe("a fresh process", "", {}, None))
    at_base = Workers(pool, lambda: Recipe("the base", "", {}, None, is_base=True))
    base = Base(lambda: [Variant(at_base, "own")], lambda *libraries: None)
    repository = Repository(at_base) if changed else None
    base = base if settings.paired else None
    gate = Gate(store, CaseCount(names), head, base, repository=repository)
    trials = []
    for name in names:
        origin = Origin(name, None, "cpu", CLASS, "CPU", "Made up")
        case_run = CaseRun(name, origin, CaseOptions(), settings, given_peak, 0)
        case = Case(machine, math.log(slowdown) + run_offsets[name], CHANGES[changed])
        trials.append(gate.begin(case_run, case, lambda result: None))
    gate.confirm(trials, lambda message: None)
    results = [trial.result for trial in trials]
    if settings.update:
        return Recorder(settings, head, lambda message: None).record(store, results, 0)
    return results
