"""The devices of a run: which are selected, which a group gets, and their classes."""

import functools
from collections.abc import Callable
from pathlib import Path

from ...devices import device_class, open_device, present_devices, select_devices
from ...devices.protocol import Device
from ...devices.ranks.world import Membership, World
from ...records.origin import TARGET_PREFIX
from ...runner.settings import Settings
from ...verdicts.baselines.store import stored_class

_MOST_CPU_RANKS = 256  # CPU ranks can share cores, so nothing else bounds a group's size


class DeviceSet:
    """Opens each device when it is first asked for, by a name such as `cuda:0`."""

    def __init__(self, settings: Settings, at_exit: Callable[[Callable[[], None]], None]) -> None:
        self.world: World | None = None  # if this process is a rank
        self._settings = settings
        self._at_exit = at_exit
        self._opened: dict[str, Device] = {}

    @functools.cached_property
    def names(self) -> list[str]:
        """Those that are selected."""
        return select_devices(self._settings.device)

    def open(self, name: str) -> Device:
        if name not in self._opened:
            device = open_device(name, self._settings.threads)
            device.streams.timeout = self._settings.timeout
            self._at_exit(device.streams._close)
            self._opened[name] = device
        return self._opened[name]

    def release_memory(self) -> None:
        for device in self._opened.values():
            device.memory.release()

    def class_of(self, name: str, ranks: int = 1) -> str:
        if self._settings.target:
            return f"{TARGET_PREFIX}{self._settings.target}"
        device = self.open(name)
        own = device_class(device)
        if ranks > 1:
            topology = self.world.topology(ranks) if self.world else f"1x{ranks}"
            own += f"-{device.collective_backend}-{topology}"
        return stored_class(Path(self._settings.baselines), own)

    def group_classes(self, name: str) -> set[str]:
        """The classes of all the groups that this run could have on this kind of device."""
        if self._settings.target:
            return set()
        most = _MOST_CPU_RANKS if name == "cpu" else len(self.of_a_group(name))
        if self.world:
            most = self.world.size
        return {self.class_of(name, ranks) for ranks in range(2, most + 1)}

    def of_a_case(self, ranks: int) -> list[str]:
        """The devices that a case runs on, each in turn. A group takes all those of a type."""
        if ranks == 1:
            return self.names
        firsts: dict[str, str] = {}
        for name in self.names:
            firsts.setdefault(_type_of(name), name)
        return list(firsts.values())

    def of_a_group(self, name: str) -> list[str]:
        """Those of its type that a group gets: the selected ones if there are several, else all."""
        kind = _type_of(name)
        selected = [other for other in self.names if _type_of(other) == kind]
        if len(selected) > 1 or kind == "cpu":
            return selected
        return [other for other in present_devices() if _type_of(other) == kind]

    def own(self, name: str) -> Device:
        """The device that this process uses when a group runs on `name`."""
        if self.world and name != "cpu":
            names = self.of_a_group(name)
            name = names[self.world.local_rank % len(names)]
        return self.open(name)

    def join(self, name: str, ranks: int) -> Membership:
        assert self.world
        return self.world.join(ranks, self.own(name))


def _type_of(name: str) -> str:
    return name.partition(":")[0]
