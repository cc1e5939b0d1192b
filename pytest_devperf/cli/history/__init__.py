"""Find steps and slow drift in the records of many runs, given in any order."""

import argparse
import collections
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...errors import InputError
from ...records.files.writing import write_atomically
from ...units import counted
from .. import arguments
from . import findings, page
from .summaries import Summary, summaries
from .trends import trends_of

_LEAST_RUNS = 4  # a step needs two on each side


def declare(parser: argparse.ArgumentParser) -> None:
    arguments.declare_records(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the changes")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a page with the trends")


def run(options: argparse.Namespace) -> int:
    named = (sorted(each.glob("*.json")) if each.is_dir() else [each] for each in options.records)
    paths = sorted({path.resolve(): path for each in named for path in each}.values())
    outputs = arguments.wanted_outputs(options, paths)
    read = list(summaries(paths))
    remarks = [f"left out {fault}" for fault in read if isinstance(fault, str)]
    runs = sorted((each for each in read if isinstance(each, Summary)), key=lambda run: run.order)
    if not runs:
        raise InputError("\n".join(["there is no usable run record", *remarks]))
    remarks += _of_the_runs(runs)
    trends = trends_of(runs)
    found = findings.findings_of(runs, trends)
    unjudged = findings.unjudged_of(runs)
    remarks += [f"not judged in its latest run: {c['id']}: {c['reason']}" for c in unjudged]
    extent = f"{counted(len(runs), 'run')} of {counted(len(trends), 'case')}"
    headline = f"{counted(len(found), 'finding')} in {extent}"
    if unjudged:
        headline += f"; {counted(len(unjudged), 'case')} can no longer be judged"
    if "json" in outputs:
        changes = [change for finding in found for change in finding["changes"]]
        document = {"changes": changes, "findings": found, "unjudged": unjudged, "remarks": remarks}
        write_atomically(outputs["json"], [json.dumps(document, indent=1), "\n"])
    if "html" in outputs:
        write_atomically(outputs["html"], page.render(headline, remarks, runs, trends, found))
    print(*(line for each in found for line in findings.lines(each)), *remarks, headline, sep="\n")
    return 0


def _of_the_runs(runs: Sequence[Summary]) -> Iterator[str]:
    classes = collections.defaultdict(list)
    for each in runs:
        classes[each.environment.get("device_class")].append(str(each.path))
    usual, *others = sorted(classes, key=lambda name: -len(classes[name]))
    for name in others:
        files = ", ".join(classes[name][:3])
        if len(classes[name]) > 3:
            files += ", ..."
        yield f"from another device class, {name}, and so compared apart: {files}"
    if len(classes[usual]) < _LEAST_RUNS:
        yield f"a step needs two runs on each side, so give at least {_LEAST_RUNS} records"
