"""Find the commit that made a case slower, with today's tests: bisect GOOD BAD -- PYTEST_ARGS."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...records.files.writing import write_atomically
from ...reports.lines import fitted, lines_of
from ...runner.base import checkout
from ...runner.workers.janitor import scratch_folder
from ...units import MOST_LISTED, OUTPUT_SHOWN, counted
from .. import arguments
from .scratch_clone import ScratchClone
from .search import Culprit, Search


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("good", metavar="GOOD", help="a revision that was fast")
    parser.add_argument("bad", metavar="BAD", help="a later one that is slow")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the answer")
    parser.add_argument("--build", default="", metavar="COMMAND", help="builds each revision")


def run(options: argparse.Namespace) -> int:
    if options.json:
        arguments.check_output("--json", options.json, [])
    with scratch_folder() as scratch:
        repository = ScratchClone(options.passed_on, options.build, scratch, _tell)
        good, bad = (checkout.resolve(repository.top, name) for name in (options.good, options.bad))
        if good != bad and not repository.between(good, bad):
            raise InputError(f"{options.bad} is older than {options.good}; name GOOD first")
        _tell(f"measuring {bad[:10]} against {good[:10]}")
        whole = repository.first_comparison(good, bad)
        if whole:
            _tell(f"following {repository.case}: {lines_of(whole.explanation)[0]}")
        culprits = Search(repository, _tell).culprits(good, bad, whole) if whole else []
    # pytest has applied the gate's rule, with any --devperf-allow that was passed on.
    is_green = not whole and repository.last_ending.exit_code == 0
    is_cleared = is_green and not repository.unjudged
    if options.json:
        answer = {
            "first_bad": culprits[0].commit if culprits else None,
            "slower": bool(whole) if whole or is_cleared else None,
            "case": repository.case or None,
            "steps": list(map(_step, culprits)),
            "unjudged": {result.id: result.verdict for result in repository.unjudged},
        }
        write_atomically(options.json, [json.dumps(answer, indent=1), "\n"])
    for result in repository.unjudged[:MOST_LISTED]:
        print(f"Not judged: {result.id} ({result.verdict}): {result.reason}")
    if whole:
        print(*_account(repository, culprits), sep="\n")
        return 0 if culprits else 1
    if is_cleared:
        print(f"{options.bad} is no slower than {options.good}.")
    elif repository.unjudged:
        unjudged = counted(len(repository.unjudged), "case")
        print(f"{unjudged} couldn't be judged; {repository.cleared:,} showed no slowdown.")
    else:
        output = repository.last_ending.output[-OUTPUT_SHOWN:]
        print(f"No slowdown was found, but pytest failed:\n{output}")
    return 0 if is_green else 1


def _tell(message: str) -> None:
    print(f"devperf bisect: {message}", file=sys.stderr, flush=True)


def _step(culprit: Culprit) -> Any:
    return {
        "commit": culprit.commit,
        "confirmed_against": culprit.cleared,
        "skipped": culprit.skipped,
        "reason": culprit.comparison.explanation,
    }


def _account(repository: ScratchClone, culprits: list[Culprit]) -> Iterator[str]:
    if not culprits:
        yield (
            f"{repository.case} is slower, but no single commit could be confirmed as the cause. "
            "It may have come in many small steps, which devperf history shows as drift."
        )
    for index, culprit in enumerate(culprits):
        role = "A further slowdown came with" if index else "The first bad commit is"
        yield f"{role} {culprit.commit}\n  {repository.title(culprit.commit)}"
        yield f"  {repository.case}:"
        for line in lines_of(culprit.comparison.explanation):
            yield from fitted(line, indent=4)
        if culprit.skipped:
            names = ", ".join(commit[:10] for commit in culprit.skipped)
            yield f"  These commits just before it can't run, and may be the cause: {names}"
    others = repository.others
    if others:
        yield f"Also slower, and not followed: {', '.join(others[:5])}. Select one to bisect it."
