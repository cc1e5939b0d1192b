"""The connection to rank 0 that the other ranks of a torchrun launch have."""

import itertools
from dataclasses import replace
from datetime import timedelta

from ...devices.ranks.world import World
from ...runner.workers.messages import Abort, Ended, Failed, RunTest
from ...runner.workers.protocol import Message, Quit

_IDLE = timedelta(days=7)  # rank 0 may be busy with tests of its own for any time


class Follower:
    """Reads rank 0's orders from the launcher's store, and answers only how a test ended."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._orders = itertools.count()
        self._run = -1
        self._place = 0
        self._quit: Quit | None = None

    def receive(self) -> Message:
        while self._quit is None:
            number = next(self._orders)
            self._world.store.wait([f"order/{number}"], _IDLE)
            ranks, line = self._world.store.get(f"order/{number}").split(b" ", 1)
            order = Message.from_line(line)
            if isinstance(order, RunTest):
                self._run = number
                self._place = 0
            if isinstance(order, Quit):
                self._world.store.set(f"left/{self._world.rank}", "")
                self._quit = order
            elif order == Abort(reset=True) or self._world.rank >= int(ranks):
                self._world.leave()
            else:
                return order
        return self._quit

    def send(self, message: Message) -> None:
        if isinstance(message, Failed):
            self._take_place()
            self._world.leave()
        elif isinstance(message, Ended):
            if message.outcome == "missing":  # rank 0 waits for the end of its call first
                self.call_ended(message)
            self._post("done", message)

    def call_ended(self, ending: Ended) -> None:
        self._post("called", ending)

    def _post(self, stage: str, ending: Ended) -> None:
        line = replace(ending, place=self._take_place()).to_line()
        self._world.store.set(f"{stage}/{self._run}/{self._world.rank}", line)
        if ending.outcome != "passed":
            self._world.leave()  # for the ranks that wait for this one in a collective

    def _take_place(self) -> int:
        self._place = self._place or self._world.store.add(f"place/{self._run}", 1)
        return self._place
