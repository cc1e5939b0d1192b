"""Make reports from a run record. With several, the HTML report plots each case's history."""

import argparse

from ..reports import FORMATS
from . import arguments


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_records(parser)
    arguments.declare_outputs(parser, [name for name in FORMATS if name != "json"])
    parser.add_argument("-v", "--verbose", action="store_true", help="print every case")


def run(options: argparse.Namespace) -> int:
    outputs = arguments.wanted_outputs(options, options.records)
    runs = arguments.read_records(options.records)
    for name, path in outputs.items():
        FORMATS[name].write(runs, path)
        print(f"Wrote {path}")
    if not outputs:
        arguments.print_summary(runs[-1], options.verbose)
    return 0
