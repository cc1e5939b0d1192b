"""Processes that run one test together: a single one, or the ranks of a group."""

import contextlib
import queue
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from ... import clock
from ...errors import CaseError
from ...units import counted
from .forks import ForkServer
from .messages import Ended, Failed, TearDown
from .process import TEARDOWN_SECONDS, Inbox, Process
from .protocol import Exited, Fatal, Message, Quit, Ready, ShowStack, Stack, Start

_GRACE_SECONDS = 2.0  # for the other ranks, once one has failed
_START_SECONDS = 20.0  # for each further rank, since they may share the cores
# The folders of the code that waits for other ranks. On a GPU that is any wait for the device.
_WAITING = {"distributed", "comm", "devices", "cuda", "xpu", "accelerator"}


class WorkerFault(CaseError):
    """A worker died, hung or couldn't start."""

    @property
    def row_error(self) -> str:
        return str(self).splitlines()[0]


class WorkerDied(WorkerFault):
    """A worker has ended by itself, and so without its teardown."""


class WrongCode(WorkerFault):
    """A worker has found that it doesn't run the version of the code that it should."""


@dataclass(frozen=True)
class Recipe:
    """How to start processes that see one version of the code."""

    label: str  # for messages
    python: str
    environment: Mapping[str, str]
    start: Start
    is_base: bool = False
    forks: ForkServer | None = None  # without it, each process starts afresh


class WorkerGroup:
    """Sends each order to all its processes, and turns a death or a hang into a `WorkerFault`."""

    def __init__(self, recipe: Recipe, slot: int, size: int, home: str, timeout: float) -> None:
        """`home` is its scratch folder."""
        self.recipe = recipe
        self.slot = slot
        self.size = size
        self.timeout = timeout
        self.holds_fixtures = False
        self._home = home
        self._tests: tuple[str, ...] | None = None
        self._start()

    def _start(self) -> None:
        recipe = self.recipe
        self.alive = True
        self._inbox: Inbox = queue.Queue()
        self._processes: list[Process] = []
        forks = recipe.forks
        if forks and recipe.label in forks.unfit_for:
            forks = None
        folder = Path(recipe.start.folder)
        try:
            for rank in range(self.size):
                process = Process(
                    recipe.python, folder, recipe.environment, forks, rank, self._inbox
                )
                self._processes.append(process)
        except OSError as error:
            self.close()
            raise WorkerFault(f"{recipe.label} can't start: {error}") from None
        for rank, process in enumerate(self._processes):
            process.send(replace(recipe.start, home=self._home, rank=rank, size=self.size))

    def wait_until_ready(self) -> tuple[str, ...]:
        """Returns the tests that it has collected."""
        while self._tests is None:
            # Ranks start at the same time, and may have to share a few cores.
            answers = self._receive(self.timeout + _START_SECONDS * (self.size - 1))
            ready = cast(Ready, answers[0])
            forks = self.recipe.forks
            if forks and ready.changed_environment and self._processes[0].is_fork:
                # A fork had imported torch before that, so the variable may have had no effect.
                forks.unfit_for.add(self.recipe.label)
                self.quit()
                self._home = tempfile.mkdtemp(dir=self._home)
                self._start()
            else:
                self._tests = ready.tests
        return self._tests

    def ask(self, order: Message, allowance: float = 0) -> dict[int, Message]:
        """Each rank's answer, earliest first. `allowance` is time that it is known to need."""
        try:
            self.wait_until_ready()
            for process in self._processes:
                process.send(order)
            return self._receive(self.timeout + allowance)
        except BaseException:  # after Ctrl-C or a test's time-out the answers are out of step
            self.close()
            raise

    def tear_down(self) -> None:
        """Have it give up the fixtures that it has kept for the next test."""
        if self.alive and self.holds_fixtures:
            self.holds_fixtures = False
            with contextlib.suppress(WorkerFault):  # then it has ended
                self.ask(TearDown())

    def quit(self) -> None:
        """End the processes of a group that is between two tests."""
        if self.alive:
            for process in self._processes:
                process.send(Quit())
        self._wait_for_the_end()

    def close(self) -> None:
        """End the processes whatever they are doing. They still tear their fixtures down."""
        for process in self._processes:
            process.interrupt()
        self._wait_for_the_end()

    def _wait_for_the_end(self) -> None:
        self.alive = False
        deadline = clock.now() + max(self.timeout, TEARDOWN_SECONDS)
        for process in self._processes:
            process.stop(patience=max(deadline - clock.now(), 0))

    def who(self, rank: int) -> str:
        if self.size == 1:
            return self.recipe.label
        return f"rank {rank}" + (f" of {self.recipe.label}" if self.recipe.is_base else "")

    def _receive(self, timeout: float) -> dict[int, Message]:
        answers: dict[int, Message] = {}
        deadline = clock.now() + timeout
        while len(answers) < self.size:
            try:
                rank, message = self._inbox.get(timeout=max(0, deadline - clock.now()))
            except queue.Empty:
                break
            if isinstance(message, Exited | Fatal):
                kind = WrongCode if isinstance(message, Fatal) else WorkerDied
                raise self._fault(self._death(rank, message), kind)
            answers[rank] = message
            if _failure_report(message):
                deadline = min(deadline, clock.now() + _GRACE_SECONDS)
        if len(answers) == self.size and len(set(map(type, answers.values()))) == 1:
            return answers
        raise self._fault(self._disagreement(answers, timeout))

    def _fault(self, message: str, kind: type[WorkerFault] = WorkerFault) -> WorkerFault:
        self.close()
        return kind(message)

    def _death(self, rank: int, message: Message) -> str:
        if isinstance(message, Fatal):
            return f"{self.who(rank)} can't run: {message.reason}"
        process = self._processes[rank]
        ending = process.ending()
        output = process.last_output
        if "No module named 'pytest_devperf" in output:
            cause = f"{self.recipe.python} has no pytest-devperf, or another release of it"
            return f"{cause}; install this one in that environment too"
        return f"{self.who(rank)} {ending}" + (f"\nIts last output:\n{output}" if output else "")

    def _disagreement(self, answers: Mapping[int, Message], timeout: float) -> str:
        for rank, message in answers.items():  # in order of arrival, so the cause comes first
            report = _failure_report(message)
            if report:
                return f"{self.who(rank)} failed:\n{report}"
        silent = [rank for rank in range(self.size) if rank not in answers]
        if not silent:
            steps = ", ".join(f"rank {rank}: {_step(answers[rank])}" for rank in sorted(answers))
            return f"the ranks took different paths through the test ({steps})"
        stacks = self._stacks(silent)
        stuck = _culprits(silent, stacks)
        late = f"{' and '.join(map(self.who, stuck))} gave no answer within {timeout:.0f} s"
        lines = [f"{late}. If it is only slow, raise --devperf-timeout"]
        if len(stuck) == self.size > 1:
            lines.append("No rank is behind the others: they may be in different collectives")
        lines += [f"rank {rank} {_step(answers[rank])}" for rank in sorted(answers)]
        for rank in sorted(stacks):
            started = stacks[rank].collectives
            count = "" if started is None else f" has started {counted(started, 'collective')}, and"
            lines.append("\n  ".join([f"{self.who(rank)}{count} is at:", *stacks[rank].frames]))
        return "\n".join(lines)

    def _stacks(self, ranks: list[int]) -> dict[int, Stack]:
        for rank in ranks:
            self._processes[rank].send(ShowStack())
        stacks: dict[int, Stack] = {}
        with contextlib.suppress(queue.Empty):
            while len(stacks) < len(ranks):
                rank, message = self._inbox.get(timeout=_GRACE_SECONDS)
                if isinstance(message, Stack):
                    stacks[rank] = message
        return stacks


def _culprits(silent: list[int], stacks: Mapping[int, Stack]) -> list[int]:
    """The ranks that the others wait for. Under NCCL all are silent, and most look alike."""
    counts = {rank: s.collectives for rank, s in stacks.items() if s.collectives is not None}
    waiting = [rank for rank, count in counts.items() if count > min(counts.values())]
    waiting = waiting or [r for r, s in stacks.items() if _WAITING & set(Path(s.file).parts[-3:])]
    return [rank for rank in silent if rank not in waiting] or silent


def _failure_report(message: Message) -> str:
    if isinstance(message, Failed) or (isinstance(message, Ended) and message.outcome == "failed"):
        return message.report
    return ""


def _step(message: Message) -> str:
    if isinstance(message, Ended):
        return f"ended the test ({message.outcome})"
    return "is measuring a case"
