"""Switching the plugin on: which small plugins each kind of process gets."""

from pathlib import Path

import pytest

from .. import virtual_gpu
from ..devices.ranks.world import World, launched_by_torchrun
from ..verdicts.baselines.store import BaselineStore
from .adapters.benchmark import BenchmarkAdoption
from .adapters.scripts.items import Scripts
from .adapters.workloads import Workloads
from .compiling import Compiling
from .controller.delivery import Delivery
from .controller.expected import Expected
from .controller.judging import Judging
from .controller.publishing import Publishing
from .controller.ranks import StartedRanks
from .controller.reporting import Reporting
from .controller.several_targets import SeveralTargets
from .controller.stale import StaleEntries
from .controller.stand_ins import StandIns
from .isolation import Isolation, Seeding
from .made_up_asserts.guard import MadeUpValues
from .ranks.follower import Follower
from .ranks.member import OwnRank
from .ranks.rank_zero import RankZero
from .ranks.virtual import VirtualRank
from .runtime.conclusion import RELAY_PLUGIN
from .runtime.runtime import Runtime
from .threads import ThreadCount
from .worker.server import Server, switch_off_outputs

_RANKS = "devperf-ranks"


def activate(config: pytest.Config) -> None:
    """Register the plugins that this process needs in a run that measures."""
    runtime = Runtime.of(config)
    plugins: list[object] = []
    is_a_part = config.pluginmanager.has_plugin(RELAY_PLUGIN) or hasattr(config, "workerinput")
    if not (runtime.serving or is_a_part):
        plugins.append(Publishing(config, runtime.settings))
    if len(runtime.settings.targets) > 1:
        plugins.append(SeveralTargets(runtime))
    else:
        plugins += _measuring_plugins(runtime)
    for plugin in plugins:
        config.pluginmanager.register(plugin, f"devperf-{type(plugin).__name__}")


def _measuring_plugins(runtime: Runtime) -> list[object]:
    config = runtime.config
    plugins: list[object] = [Workloads(runtime), BenchmarkAdoption(), ThreadCount(runtime)]
    plugins += [Compiling(runtime), *([Scripts(runtime)] if runtime.settings.script else ())]
    if runtime.settings.whole_tests:
        from .adapters.whole_tests import WholeTests  # it uses the fixture, which uses this module

        plugins.append(WholeTests())
    plugins.append(Isolation(runtime.settings.is_virtual))
    if runtime.settings.target:
        plugins.append(Seeding())
    if runtime.settings.is_virtual:
        virtual_gpu.limit_compiling(runtime.settings.timeout)
        config.pluginmanager.register(VirtualRank(runtime), _RANKS)
        plugins.append(MadeUpValues(runtime))
    if not runtime.serving and launched_by_torchrun():
        plugins += _torchrun_plugins(runtime)
    if not runtime.serving:  # a worker measures what its parent asks for, and no more
        stale = StaleEntries(config)
        store = BaselineStore(Path(runtime.settings.baselines))
        delivery = Delivery(config, store)
        expected = Expected(runtime, stale, store)
        plugins += [stale, StandIns(runtime, expected), Judging(runtime, expected, store, delivery)]
        if not hasattr(config, "workerinput"):  # under xdist, only the controller reports
            plugins.append(Reporting(runtime, stale, store, delivery))
    return plugins


def _torchrun_plugins(runtime: Runtime) -> list[object]:
    if runtime.settings.is_virtual:
        raise pytest.UsageError("a GPU target runs all ranks as one process; leave out torchrun")
    if runtime.settings.paired or runtime.config.getoption("dist", "no") != "no":
        raise pytest.UsageError(
            "under torchrun there are no other processes for --devperf-against or -n; "
            "run plain pytest, which starts the ranks itself"
        )
    runtime.devices.world = World.of_torchrun(runtime.settings.timeout)
    if runtime.devices.world.rank == 0:
        ranks_plugin(runtime.config)  # now, as it must dismiss the others however the run ends
        return []
    switch_off_outputs(runtime.config)
    return [Server(runtime, Follower(runtime.devices.world))]


def ranks_plugin(config: pytest.Config) -> StartedRanks | OwnRank:
    """What runs cases on groups in this process. It is made when the first such case is seen."""
    plugin = config.pluginmanager.get_plugin(_RANKS)
    if plugin is None:
        runtime = Runtime.of(config)
        if (
            launched_by_torchrun() and not runtime.devices.world
        ):  # without --devperf, all run all tests
            runtime.devices.world = World.of_torchrun(runtime.settings.timeout)
        if runtime.serving or (runtime.devices.world and not runtime.settings.measure):
            plugin = OwnRank(runtime)
        else:
            plugin = RankZero(runtime) if runtime.devices.world else StartedRanks(runtime)
        config.pluginmanager.register(plugin, _RANKS)
    assert isinstance(plugin, StartedRanks | OwnRank)
    return plugin
