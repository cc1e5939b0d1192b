"""The settings of a run. A field here is all that declares an option and its ini key.

Every pytest run imports this module, so it imports little.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from ... import units
from ...records.peaks import PeakBandwidth, Peaks
from ...reports import FORMATS
from . import parsers

Parser = Callable[[str], Any]
PathParser = Callable[[str, Path], Any]  # it also gets the folder at which a relative path starts


class Option(NamedTuple):
    """`max_time` is `--devperf-max-time` on the command line, and `devperf_max_time` in a file."""

    name: str
    help: str
    metavar: str | None = None  # None for a flag
    parse: Parser = str.strip
    parse_path: PathParser | None = None  # in place of `parse`
    repeatable: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def key(self) -> str:
        return "devperf" if self.name == "measure" else f"devperf_{self.name}"


def _flag(help: str) -> Any:
    return field(default=False, metadata={"help": help})


def _value(metavar: str, help: str, default: Any = None, **how: Any) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help, **how})


def _values(metavar: str, help: str, **how: Any) -> Any:
    return _value(metavar, help, (), repeatable=True, **how)


@dataclass(frozen=True)
class Settings:
    """The checked options. Paths are absolute."""

    baselines: str = _value(
        "DIR",
        "Where baselines are kept. Default: baselines/ under the rootdir.",
        "baselines",
        parse_path=parsers.baselines,
    )
    measure: bool = _flag("Measure and gate. Tests that measure nothing are deselected.")
    update: bool = _flag("Record baselines for the cases that ran, accepting drops.")
    update_only: tuple[str, ...] = _value(
        "LIST", "Record only these of: new, improved, regressed.", (), parse=parsers.recordable
    )
    prune: bool = _flag("Drop the baselines whose test is gone.")
    tolerance: float | None = _value(
        "PCT",
        "The allowed drop in utilization. Default: 10; 5 in paired runs and on targets.",
        parse=units.parse_tolerance,
    )
    memory_tolerance: float | None = _value(
        "PCT", "The allowed growth of peak memory. Default: 10.", parse=units.parse_percent
    )
    checks: tuple[str, ...] = _value(
        "LIST",
        "Which checks judge, as in default,syncs or no-leak or all.",
        (),
        parse=parsers.checks,
    )
    allow: tuple[str, ...] = _value(
        "LIST",
        "Let these verdicts pass, of: new, inconclusive, skipped.",
        (),
        parse=parsers.allowed,
    )
    strict: bool = _flag("Also fail on baselines whose test is gone, and on judging no case.")
    workload: tuple[str, ...] = _values(
        "PATH", "Run a ByteMLPerf workload file or folder.", parse_path=parsers.workload
    )
    script: tuple[str, ...] = _values(
        "PATH",
        "Gate a training script, a triton.testing script, or a folder of those.",
        parse_path=parsers.scripts,
    )
    script_args: tuple[str, ...] = _value(
        "ARGS", "The arguments that each script is run with.", (), parse=parsers.arguments
    )
    script_step: int = _value(
        "N",
        "The optimizer step of a training script to gate. Default: 3.",
        3,
        parse=units.parse_count,
    )
    script_group: int | None = _value(
        "N", "Run each script as under torchrun, with so many ranks.", parse=units.parse_count
    )
    whole_tests: bool = _flag(
        "On a target, gate the whole body of each test that measures nothing."
    )
    suite: str | None = _value(
        "NAME", "Run a packaged suite: smoke, standard, sweep or llm.", parse=parsers.suite
    )
    target: str | None = _value(
        "LIST",
        "Time nothing, and gate on counts: cpu, or GPUs such as h100,l4.",
        parse=parsers.targets,
    )
    device: str | None = _value(
        "LIST",
        "cpu, cuda:0,cuda:1 or all. Default: the first accelerator, or cpu.",
        parse=parsers.devices,
    )
    threads: int = _value(
        "N",
        "The CPU threads that each test starts with, or all. Default: 1.",
        1,
        parse=parsers.threads,
    )
    peak: Peaks | None = _value(
        "X",
        "The memory's peak bandwidth in GB/s, or a vendor sheet. Default: measured.",
        parse_path=parsers.peaks,
    )
    link_peak: PeakBandwidth | None = _value(
        "X",
        "The peak bandwidth between ranks, in GB/s. Default: measured.",
        parse=parsers.link_peak,
    )
    max_memory: int | None = _value(
        "SIZE",
        "Skip cases whose inputs and outputs are larger, as in 256MiB.",
        parse=units.parse_size,
    )
    max_time: float = _value(
        "SECONDS",
        "The most that a process samples one case. Default: 10.",
        10.0,
        parse=units.parse_seconds,
    )
    processes: int | None = _value(
        "N", "How many processes an update measures in. Default: 2 or 3.", parse=units.parse_count
    )
    spawn: bool = _flag("Start each confirming run afresh, and not as a fork.")
    timeout: float = _value(
        "SECONDS",
        "How long another process may take to answer. Default: 120.",
        120.0,
        parse=units.parse_seconds,
    )
    against: str | None = _value(
        "REF", "Compare with a git revision, measured in turns with this tree."
    )
    against_python: str | None = _value(
        "PATH", "Compare with another Python environment.", parse_path=parsers.python
    )
    against_build: str | None = _value(
        "COMMAND", "A shell command that builds the revision's extensions."
    )
    against_tests: str | None = _value(
        "SIDE", "Run head's or base's tests at the base. Default: as needed.", parse=parsers.side
    )
    against_ignore: tuple[str, ...] = _values("GLOB", "Native sources that nothing measured uses.")
    accept: tuple[str, ...] = _values(
        "'GLOB FACTOR'",
        "Let matching cases of a paired run get so much worse. none: ignore commits' trailers.",
        parse=parsers.acceptance,
    )
    profile: str | None = _value(
        "DIR",
        "Save a trace of each regressed case, and on a GPU target each predicted timeline.",
        parse_path=parsers.writable_folder,
    )
    keep: tuple[str, ...] = _values("PATH", "Keep this file or folder of a run on a GPU target.")
    outputs: dict[str, str] = field(default_factory=dict)  # paths, by the name of their format

    @property
    def paired(self) -> bool:
        return bool(self.against or self.against_python)

    @property
    def targets(self) -> list[str]:
        return self.target.split(",") if self.target else []

    @property
    def is_virtual(self) -> bool:
        """Whether this process has a virtual GPU."""
        return any(name != "cpu" for name in self.targets)

    @property
    def accepts_drops(self) -> bool:
        return self.records("regressed")

    def records(self, verdict: str) -> bool:
        """Whether this run records the baseline of a case with such a verdict."""
        return verdict in self.update_only if self.update_only else self.update

    def given_peak(self, medium: str) -> PeakBandwidth | None:
        if medium == "memory" and self.peak:
            return self.peak.bandwidth
        return self.link_peak if medium == "link" else None


OPTIONS = [Option(each.name, **each.metadata) for each in fields(Settings) if each.metadata]
OPTIONS += [
    Option(kind.option, f"Write {kind.what}.", kind.metavar, parse_path=parsers.output_of(kind))
    for kind in FORMATS.values()
    if kind.option
]
