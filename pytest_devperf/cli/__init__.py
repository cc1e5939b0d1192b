"""The `devperf` tool. Each command is a module, and imports torch only if it needs it."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from ..errors import InputError
from ..signals import termination_as_interrupt
from . import accept, bisect, compare, devices, doctor, export, history, merge, predict, report

_MODULES = predict, doctor, devices, compare, report, export, merge, accept, bisect, history
COMMANDS = {module.__name__.rpartition(".")[2]: module for module in _MODULES}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="devperf", description="The tool of pytest-devperf.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        text = command.__doc__
        command.declare(commands.add_parser(name, help=text, description=text))
    given = list(sys.argv[1:] if arguments is None else arguments)
    end = given.index("--") if given[:1] == ["bisect"] and "--" in given else len(given)
    options = parser.parse_args(given[:end])
    options.passed_on = given[end + 1 :]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a test's name may hold any character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with termination_as_interrupt():
            code = int(COMMANDS[options.command].run(options))
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        cause = "these files need more memory than is free; use a larger machine"
        print(f"devperf {options.command}: {cause}", file=sys.stderr)
        return 2
    except InputError as error:
        print(f"devperf {options.command}: {error}", file=sys.stderr)
        return 2
