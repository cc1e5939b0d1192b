"""Judge B against A. Each is a run record, or ByteMLPerf results. It fails as the gate does."""

import argparse
import dataclasses
from pathlib import Path

from ..errors import InputError, blaming
from ..records.files.reading import read_json
from ..records.run import Run
from ..records.selection import parse_selection
from ..reports import FORMATS, record, result_files
from ..runner.settings import parsers
from ..units import parse_tolerance
from ..verdicts.comparing_runs import compared_rows, compared_runs, with_checks
from ..verdicts.policy import Policy
from . import arguments


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="A", help="the earlier file or folder")
    parser.add_argument("after", type=Path, metavar="B", help="the later one")
    parser.add_argument(
        "--tolerance", metavar="PCT", help="the allowed drop. Default: B's own, or else 10"
    )
    parser.add_argument("--checks", metavar="LIST", help="as --devperf-checks. Default: B's own")
    parser.add_argument("--allow", metavar="LIST", help="as --devperf-allow")
    arguments.declare_outputs(parser, ["html", "markdown", "csv"])
    parser.add_argument("-v", "--verbose", action="store_true", help="print every case")


def run(options: argparse.Namespace) -> int:
    paths = options.before, options.after
    outputs = arguments.wanted_outputs(options, paths)
    given = {}
    if options.tolerance is not None:
        with blaming("--tolerance"):
            given["tolerance_pct"] = parse_tolerance(options.tolerance)
    with blaming("--allow"):
        policy = Policy(() if options.allow is None else parsers.allowed(options.allow))
    before, after = map(_read, paths)
    if options.checks is not None:
        with blaming("--checks"):
            after = with_checks(after, parse_selection(options.checks))
    sides = dict(zip(paths, (before, after), strict=True))
    bare = [str(path) for path, run in sides.items() if "device_class" not in run.environment]
    if bare:
        judged = compared_rows(before, after, given)
        rule = "one latency against another"
        note = f"There is no noise estimate in {' and '.join(bare)}, so each verdict is {rule}."
        judged = dataclasses.replace(judged, notes=(note, *judged.notes))
    else:
        arguments.require_one_class(sides)
        judged = compared_runs(before, after, given, str(options.before))
    environment = judged.environment | {"against": {"file": str(options.before)}}
    judged = dataclasses.replace(judged, environment=environment)
    results = tuple(map(policy.applied, judged.results))
    judged = dataclasses.replace(judged, results=results)
    for name, path in outputs.items():
        FORMATS[name].write([judged], path)
    arguments.print_summary(judged, options.verbose)
    if not any(
        result.baseline or result.ran_before or result.verdict == "error" for result in results
    ):
        raise InputError(f"{paths[0]} and {paths[1]} have no measured case in common")
    if after.interrupted:
        print(f"FAILED {paths[1]} is of an interrupted run, which may have left cases out")
    return 1 if after.interrupted or any(map(policy.fails, results)) else 0


def _read(path: Path) -> Run:
    if path.is_dir():
        return result_files.read_folder(path)
    document = read_json(path, record.MAX_FILE_BYTES)
    if result_files.is_result_file(document):
        return result_files.run_in({path: document})
    return record.run_in(path, document)
