"""Orders from rank 0 to the other ranks of a torchrun launch, through the launcher's store."""

import contextlib
import itertools
import json
import time
from datetime import timedelta
from typing import Any

from ...comm.world import World
from ...workers.group import WorkerFault

Message = dict[str, Any]

_IDLE = timedelta(days=7)  # rank 0 may be busy with tests of its own for any time


class Leader:
    """Rank 0's end. It hears only how each test ended."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._orders = itertools.count()
        self.run = -1  # the number of the order that started the current test

    def post(self, order: str, **fields: Any) -> None:
        number = next(self._orders)
        self.run = number if order == "run" else self.run
        self._world.store.set(f"order/{number}", json.dumps({"do": order, **fields}))

    def endings(self, size: int, stage: str) -> dict[int, Message]:
        """Each rank's, in the order in which they came."""
        store, timeout = self._world.store, self._world.timeout.total_seconds()
        keys = {rank: f"{stage}/{self.run}/{rank}" for rank in range(1, size)}
        deadline = time.monotonic() + timeout
        while silent := [rank for rank, key in keys.items() if not store.check([key])]:
            if time.monotonic() > deadline:
                ranks = " and ".join(f"rank {rank}" for rank in silent)
                raise WorkerFault(f"{ranks} gave no answer within {timeout:.0f} s")
            time.sleep(0.005)
        endings = {rank: json.loads(store.get(key)) for rank, key in keys.items()}
        return dict(sorted(endings.items(), key=lambda item: item[1]["place"]))

    def place(self) -> int:
        """How many ranks, with this one, have failed or ended the test so far."""
        return int(self._world.store.add(f"place/{self.run}", 1))

    def dismiss(self, exit_code: int) -> None:
        self.post("quit", exit_code=exit_code)
        # The store may live in this process's launcher, and must outlast the others' reading.
        keys = [f"left/{rank}" for rank in range(1, self._world.size)]
        with contextlib.suppress(RuntimeError):
            self._world.store.wait(keys, timedelta(seconds=10))


class Follower:
    """Another rank's end: a `Channel` for the worker plugin."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._orders = itertools.count()
        self._run, self._place = -1, 0
        self._last: Message | None = None

    def receive(self) -> Message:
        while self._last is None:
            number = next(self._orders)
            self._world.store.wait([f"order/{number}"], _IDLE)
            order: Message = json.loads(self._world.store.get(f"order/{number}"))
            if order["do"] == "run":
                self._run, self._place = number, 0
            if order["do"] == "quit":
                self._world.store.set(f"left/{self._world.rank}", "")
                self._last = order
            elif order["do"] == "reset" or self._world.rank >= order.get("ranks", self._world.size):
                self._world.leave()
            else:
                return order
        return self._last

    def send(self, event: str, **fields: Any) -> None:
        if event not in ("failed", "called", "done"):
            return
        store, failed = self._world.store, fields.get("outcome", "failed") != "passed"
        self._place = self._place or store.add(f"place/{self._run}", 1)
        if failed:
            self._world.leave()
        if event != "failed":
            ending = json.dumps({**fields, "place": self._place})
            # A test that isn't here has no call to tell of.
            for stage in {event, "called"} if fields["outcome"] == "missing" else {event}:
                store.set(f"{stage}/{self._run}/{self._world.rank}", ending)
