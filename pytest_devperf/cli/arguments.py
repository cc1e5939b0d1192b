"""The arguments that several commands share: run records in, reports out."""

import argparse
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from ..errors import InputError, blaming
from ..records.files.writing import check_writable
from ..records.run import Run
from ..reports import FORMATS, record, terminal


def declare_records(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "records", nargs="+", type=Path, metavar="RUN.json", help="written by --devperf-json"
    )


def read_records(paths: Sequence[Path]) -> list[Run]:
    """The runs in these files, oldest first."""
    runs = {path: record.read(path) for path in paths}
    require_one_class(runs)
    return sorted(runs.values(), key=lambda run: datetime.fromisoformat(run.started))


def require_one_class(runs: dict[Path, Run]) -> None:
    classes = {str(run.environment.get("device_class")): path for path, run in runs.items()}
    if len(classes) > 1:
        (one, first), (other, second), *_ = classes.items()
        raise InputError(
            f"{first} is from the device class {one}, and {second} from {other}. "
            "Their times can't be compared; name records of one class"
        )


def declare_outputs(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    for name in names:
        metavar = FORMATS[name].metavar
        text = f"write {FORMATS[name].what}"
        parser.add_argument(f"--{name}", dest=name, type=Path, metavar=metavar, help=text)


def wanted_outputs(options: argparse.Namespace, inputs: Sequence[Path]) -> dict[str, Path]:
    outputs = {name: getattr(options, name) for name in FORMATS if getattr(options, name, None)}
    taken = list(inputs)
    for name, path in outputs.items():
        check_output(f"--{name}", path, taken, FORMATS[name].folder)
        with blaming(f"--{name}"):
            FORMATS[name].check(path)
        taken.append(path)
    return outputs


def check_output(option: str, path: Path, taken: Sequence[Path], folder: bool = False) -> None:
    if path.resolve() in {other.resolve() for other in taken}:
        raise InputError(f"{option}: {path} is named twice and would be overwritten; name another")
    with blaming(option):
        check_writable(path, folder=folder)


def print_summary(run: Run, everything: bool) -> None:
    for text, _ in terminal.summary(run, everything):
        print(text)
