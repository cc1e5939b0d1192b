"""Rank 0's connection to the other ranks of a torchrun launch, through the launcher's store."""

import contextlib
import itertools
from datetime import timedelta
from typing import cast

from ... import clock
from ...devices.ranks.world import World
from ...runner.workers.group import WorkerFault
from ...runner.workers.messages import Ended, RunTest
from ...runner.workers.protocol import Message, Quit


class Leader:
    """Posts numbered orders, and hears only how each rank's test ended."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._orders = itertools.count()
        self.run = -1  # the number of the order that started the current test

    def post(self, order: Message, ranks: int = 0) -> None:
        """The order is for the first so many ranks, or by default for all."""
        number = next(self._orders)
        self.run = number if isinstance(order, RunTest) else self.run
        line = b"%d %s" % (ranks or self._world.size, order.to_line())
        self._world.store.set(f"order/{number}", line)

    def endings(self, size: int, stage: str) -> dict[int, Ended]:
        """How each rank ended the stage, earliest first."""
        store = self._world.store
        timeout = self._world.patience
        keys = {rank: f"{stage}/{self.run}/{rank}" for rank in range(1, size)}
        deadline = clock.now() + timeout
        while silent := [rank for rank, key in keys.items() if not store.check([key])]:
            if clock.now() > deadline:
                ranks = " and ".join(f"rank {rank}" for rank in silent)
                raise WorkerFault(f"{ranks} gave no answer within {timeout:.0f} s")
            clock.sleep(0.005)
        endings = {r: cast(Ended, Message.from_line(store.get(key))) for r, key in keys.items()}
        return dict(sorted(endings.items(), key=lambda item: item[1].place))

    def place(self) -> int:
        """How many ranks, with this one, have failed or ended the test so far."""
        return int(self._world.store.add(f"place/{self.run}", 1))

    def dismiss(self, exit_code: int) -> None:
        self.post(Quit(exit_code))
        # The store may end with this process, so wait until the others have read the order.
        keys = [f"left/{rank}" for rank in range(1, self._world.size)]
        with contextlib.suppress(RuntimeError):
            self._world.store.wait(keys, timedelta(seconds=10))
