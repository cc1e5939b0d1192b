"""Write a run record for a spreadsheet or a dashboard."""

import argparse
import sys
from pathlib import Path

from ..errors import InputError
from ..reports import FORMATS
from . import arguments


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_records(parser)
    names = [name for name, kind in FORMATS.items() if not kind.option]
    parser.add_argument("--format", type=str.lower, choices=names, default="csv")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: print it")


def run(options: argparse.Namespace) -> int:
    if len(options.records) > 1 and options.format != "csv":
        raise InputError(f"--format={options.format} holds one run; join shards with devperf merge")
    if options.output:
        arguments.check_output("--output", options.output, options.records)
    kind = FORMATS[options.format]
    runs = arguments.read_records(options.records)
    if options.output:
        kind.write(runs, options.output)
    else:
        sys.stdout.writelines(kind.render(runs))
    return 0
