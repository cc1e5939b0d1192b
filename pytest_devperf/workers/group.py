"""Processes that run one test together: a single one, or the ranks of a group."""

import contextlib
import queue
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import CaseError
from .process import Inbox, Message, Process

_GRACE_SECONDS = 2.0  # for the other ranks, once one has failed
_START_SECONDS = 20.0
_STACK_DEPTH = 4


class WorkerFault(CaseError):
    """A worker died, hung or couldn't start."""

    @property
    def row_error(self) -> str:
        return str(self).splitlines()[0]


@dataclass(frozen=True)
class Target:
    """How to start processes that see one version of the code."""

    label: str  # for messages
    python: str
    folder: Path
    environment: Mapping[str, str]
    briefing: Mapping[str, Any]  # the first message
    is_base: bool = False


class WorkerGroup:
    def __init__(
        self,
        side: Target,
        slot: int,
        size: int,
        scratch: Path,
        timeout: float,
        started: Process | None = None,  # to be its first process
    ) -> None:
        self.side, self.slot, self.size, self.timeout = side, slot, size, timeout
        self.alive = True
        self._ready = False
        self._inbox: Inbox = started.inbox if started else queue.Queue()
        self._processes = [started] if started else []
        home = Path(tempfile.mkdtemp(dir=scratch))
        try:
            for rank in range(len(self._processes), size):
                process = Process(side.python, side.folder, side.environment, rank, self._inbox)
                self._processes.append(process)
        except OSError as error:
            self.close()
            raise WorkerFault(f"{side.label} can't start: {error}") from None
        for rank, process in enumerate(self._processes):
            place = {"home": str(home), "folder": str(side.folder), "rank": rank, "size": size}
            process.send({"do": "start", **side.briefing, **place})

    def wait_until_ready(self) -> Message:
        if not self._ready:
            # Ranks start side by side, on however few cores.
            self._greeting = self._receive(self.timeout + _START_SECONDS * (self.size - 1))[0]
            self._ready = True
        return self._greeting

    def ask(self, order: str, allowance: float = 0, **fields: Any) -> list[Message]:
        """Every rank's answer, earliest first. `allowance` is time that it is known to need."""
        self.wait_until_ready()
        try:
            for process in self._processes:
                process.send({"do": order, **fields})
            return self._receive(self.timeout + allowance)
        except BaseException:  # after Ctrl-C or a test's time-out the answers are out of step
            self.close()
            raise

    def ask_to_quit(self) -> None:
        """Have the processes tear their fixtures down, and end."""
        for process in self._processes if self.alive else ():
            process.send({"do": "quit"})

    def close(self, patience: float = 0) -> None:
        was_alive, self.alive = self.alive, False
        with contextlib.ExitStack() as stack:
            for process in self._processes:
                stack.callback(process.stop, patience if was_alive else 0)

    def who(self, rank: int) -> str:
        if self.size == 1:
            return self.side.label
        return f"rank {rank}" + (f" of {self.side.label}" if self.side.is_base else "")

    def _receive(self, timeout: float) -> list[Message]:
        answers: dict[int, Message] = {}
        deadline = time.monotonic() + timeout
        while len(answers) < self.size:
            try:
                rank, message = self._inbox.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                break
            if message["event"] in ("exit", "fatal"):
                raise self._fault(self._death(rank, message))
            answers[rank] = message | {"rank": rank}
            if message.get("outcome") == "failed" or message["event"] == "failed":
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if len(answers) == self.size and len({m["event"] for m in answers.values()}) == 1:
            return list(answers.values())
        raise self._fault(self._disagreement(answers, timeout))

    def _fault(self, message: str) -> WorkerFault:
        self.close()
        return WorkerFault(message)

    def _death(self, rank: int, message: Message) -> str:
        if message["event"] == "fatal":
            return f"{self.who(rank)} can't run: {message['message']}"
        process = self._processes[rank]
        ending, output = process.ending(), process.last_output
        if "No module named 'pytest_devperf" in output:
            return (
                f"{self.side.python} has no pytest-devperf; "
                "install the plugin in that environment too"
            )
        return f"{self.who(rank)} {ending}" + (f"\nIts last output:\n{output}" if output else "")

    def _disagreement(self, answers: Mapping[int, Message], timeout: float) -> str:
        for rank, message in answers.items():  # in order of arrival, so the cause comes first
            if message.get("outcome") == "failed" or message["event"] == "failed":
                return f"{self.who(rank)} failed:\n{message['report']}"
        silent = [rank for rank in range(self.size) if rank not in answers]
        if not silent:
            steps = ", ".join(f"rank {rank}: {_step(answers[rank])}" for rank in sorted(answers))
            return f"the ranks took different paths through the test ({steps})"
        stacks = self._stacks(silent)
        # Ranks inside a collective are most likely waiting for one that isn't.
        stuck = [rank for rank in silent if not _in_collective(stacks.get(rank, []))] or silent
        lines = [
            f"{' and '.join(map(self.who, stuck))} gave no answer within {timeout:.0f} s. "
            "If it is only slow, raise --devperf-timeout"
        ]
        lines += [f"rank {rank} {_step(answers[rank])}" for rank in sorted(answers)]
        for rank, frames in sorted(stacks.items()):
            lines.append(f"{self.who(rank)} is at:")
            lines += [f"  {f[0]}:{f[1]} in {f[2]}: {f[3]}" for f in frames[-_STACK_DEPTH:]]
        return "\n".join(lines)

    def _stacks(self, ranks: list[int]) -> dict[int, list[Any]]:
        for rank in ranks:
            self._processes[rank].send({"do": "stack"})
        stacks: dict[int, list[Any]] = {}
        with contextlib.suppress(queue.Empty):
            while len(stacks) < len(ranks):
                rank, message = self._inbox.get(timeout=_GRACE_SECONDS)
                if message["event"] == "stack":
                    stacks[rank] = message["frames"]
        return stacks


def _step(message: Message) -> str:
    if message["event"] == "done":
        return f"ended the test ({message['outcome']})"
    return "is measuring a case"


def _in_collective(frames: list[Any]) -> bool:
    return bool(frames) and any(
        part in Path(frames[-1][0]).parts for part in ("distributed", "comm")
    )
