"""Join tuning tables, ours or TunableOp's CSV. Where two have an entry, the earlier one's stays."""

import argparse
from pathlib import Path

from ..core.errors import InputError
from ..core.units import counted
from ..store.tunableop import read_tunableop, write_tunableop
from ..store.tuning_table import TuningTable


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        help="CSV if it ends in .csv. If it exists, its own entries come first",
    )


def run(options: argparse.Namespace) -> int:
    output: Path = options.output
    merged, *others = map(_read, [output] * output.exists() + options.files)
    for table in others:
        merged.merge(table)
    write_tunableop(merged, output) if _is_csv(output) else merged.save(output)
    print(f"{output}: {counted(len(merged), 'entry', 'entries')}")
    return 0


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def _read(path: Path) -> TuningTable:
    if not path.exists():
        raise InputError(f"{path} does not exist; name a tuning table")
    return read_tunableop(path) if _is_csv(path) else TuningTable.load(path)
