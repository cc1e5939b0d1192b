"""The `devperf` tool. Each command is a module, and imports torch only if it needs it."""

import argparse
import sys
from collections.abc import Sequence

from ..core.errors import InputError
from . import devices, merge

COMMANDS = {"devices": devices, "merge": merge}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="devperf", description="The tool of pytest-devperf.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        command.declare(
            commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        )
    options = parser.parse_args(arguments)
    try:
        return int(COMMANDS[options.command].run(options))
    except InputError as error:
        print(f"devperf {options.command}: {error}", file=sys.stderr)
        return 2
