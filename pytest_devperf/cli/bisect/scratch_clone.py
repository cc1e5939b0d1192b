"""Comparing two commits of the user's repository with today's tests, in a scratch clone."""

import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen
from typing import NamedTuple

from ...errors import InputError
from ...records.acceptance import NO_TRAILERS
from ...records.finding import JUDGED
from ...records.result import Result
from ...records.run import Run
from ...reports import record
from ...reports.extra_time import ranking
from ...runner.base import checkout
from ...runner.base.build import build
from ...runner.base.overlay import conftest_choices, lay_tests_over
from ...runner.workers.process import end_pytest, inherited_environment
from ...units import OUTPUT_SHOWN
from ...verdicts.checks.selection import FLOORS
from .search import Comparison

_GRADED = "time", "work"  # the checks whose slowdown has a size, which steers the search
_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_MEASURES = re.compile(rb"devperf|benchmark")


class UnusableCommit(InputError):
    """A paired run compared nothing."""


class Ending(NamedTuple):
    """Of one pytest run."""

    exit_code: int
    output: str


class ScratchClone:
    """The newer commit is checked out, and is the head of a paired run against the older."""

    def __init__(
        self, arguments: Sequence[str], command: str, scratch: Path, tell: Callable[[str], None]
    ) -> None:
        self.top = checkout.repository_top(Path.cwd())
        self._scratch = scratch
        self._tell = tell
        self._arguments = list(arguments)
        self._build = command
        self._clone = scratch / "clone" / self.top.name
        self._narrowing: list[str] = []
        self.case = ""
        self._check = "time"
        self.others = list[str]()
        self.unjudged: list[Result] = []  # in the first comparison
        self.cleared = 0
        self.last_ending = Ending(0, "")

    def first_comparison(self, good: str, bad: str) -> Comparison | None:
        """Chooses the case to follow, which is the worst. None if no case has regressed."""
        run = self._paired_run(good, bad, [])
        failing = [r for r in run.worst_first() if r.other_side and _failed_checks(r)]
        self.unjudged = [result for result in run.results if result.verdict not in JUDGED]
        self.cleared = len(run.results) - len(self.unjudged)
        if not failing:
            return None
        worst, *others = failing
        self.case = worst.id
        self.others = [other.id for other in others]
        failed = _failed_checks(worst)
        self._check = next((name for name in _GRADED if name in failed), failed[0])
        tests = {result.id.removesuffix(f"::{result.origin.name}") for result in run.results}
        self._narrowing = [f"--deselect={test}" for test in tests if not worst.id.startswith(test)]
        self._narrowing.append(f"--devperf-checks={self._check}")
        if worst.limit and worst.work.medium == "memory":  # or every step would measure it again
            self._narrowing.append(f"--devperf-peak={worst.limit.gbps:g}")
        return self._comparison(worst)

    def compare(self, old: str, new: str, tolerance: float) -> Comparison | None:
        options = [*self._narrowing, f"--devperf-tolerance={-100 * math.expm1(-tolerance):.2f}"]
        try:
            run = self._paired_run(old, new, options)
        except UnusableCommit as error:
            self._tell(f"skipping it: {str(error).splitlines()[0]}")
            return None
        for result in run.results:
            if result.id == self.case and result.other_side and result.verdict != "error":
                return self._comparison(result)
        return None

    def between(self, old: str, new: str) -> list[str]:
        return self._git("rev-list", "--first-parent", "--reverse", new, f"^{old}").split()

    def branches(self, merge: str) -> list[tuple[str, str]]:
        first, *others = self._git("rev-parse", f"{merge}^@").split()
        starts = ((self._git("merge-base", first, end), end) for end in others)
        return [(start, end) for start, end in starts if start and start != end]

    def title(self, commit: str) -> str:
        return self._git("log", "-1", "--no-show-signature", "--format=%s (%an, %as)", commit)

    def _git(self, *arguments: str) -> str:
        return checkout.git(self.top, *arguments).stdout.strip()

    def _comparison(self, result: Result) -> Comparison:
        regressed = self._check in _failed_checks(result)
        own = (finding.figures for finding in result.findings if finding.check == self._check)
        change = next(own, {}).get("change_pct", 0)
        slowdown = (
            -math.log(max(1 + change / 100, 1e-4)) if self._check in _GRADED else float(regressed)
        )
        return Comparison(slowdown, regressed, "\n".join([result.reason, *ranking(result)]))

    def _paired_run(self, old: str, new: str, options: list[str]) -> Run:
        """Today's conftests may use code that the commit lacks. Then its own are tried."""
        tests = self._todays_tests()
        self._check_out(new)
        errors: list[UnusableCommit] = []
        for left_out in conftest_choices(self.top, self._clone, tests):
            if errors:
                self._check_out(new)
            lay_tests_over(self.top, new, tests, self._clone, left_out)
            try:
                return self._run_in_clone(old, new, options)
            except UnusableCommit as error:
                errors.append(error)
        raise errors[0]

    def _run_in_clone(self, old: str, new: str, options: list[str]) -> Run:
        folder = self._clone / Path.cwd().resolve().relative_to(self.top)
        folder.mkdir(parents=True, exist_ok=True)
        written = self._scratch / "run.json"
        listed = self._scratch / "options"
        written.unlink(missing_ok=True)
        options = [*options, f"--devperf-against={old}", "--devperf-against-tests=head"]
        options += [f"--devperf-json={written}", f"--devperf-accept={NO_TRAILERS}"]
        if self._build:
            options.append(f"--devperf-against-build={self._build}")
            try:
                build(self._build, folder, sys.executable)
            except InputError as error:
                raise UnusableCommit(f"{new[:10]} can't be built: {error}") from None
        # A large suite has more tests to leave out than a command line can hold.
        many = [each for each in options if each.startswith("--deselect") and each.isprintable()]
        listed.write_text("\n".join(many), encoding="utf-8")
        options = [each for each in options if not each.startswith("--deselect")]
        ending = self._pytest([*map(self._moved, self._arguments), *options, f"@{listed}"], folder)
        run = record.read(written) if written.exists() else None
        if not (run and any(result.other_side for result in run.results)):
            cause = f" ({run.results[0].reason})" if run and run.results else ""
            raise UnusableCommit(
                f"today's tests compare no case of {new[:10]} with {old[:10]}{cause}.\n"
                f"pytest's last output:\n{ending.output[-OUTPUT_SHOWN:]}"
            )
        self.last_ending = ending
        return run

    def _pytest(self, arguments: list[str], folder: Path) -> Ending:
        inherited = checkout.without_repository(inherited_environment())
        variables = {name: self._moved(value) for name, value in inherited.items()}
        variables["TMPDIR"] = str(self._scratch)
        with tempfile.TemporaryFile() as log:
            child = Popen(
                [sys.executable, "-m", "pytest", *arguments],
                cwd=folder,
                env=variables,
                stdin=DEVNULL,
                stdout=log,
                stderr=STDOUT,
                start_new_session=True,  # Ctrl-C is ours to handle
            )
            try:
                child.wait()
            finally:
                end_pytest(child)
            log.seek(0)
            return Ending(child.returncode, log.read().decode(errors="replace").strip())

    def _moved(self, text: str) -> str:
        """With each path into the working tree pointing into the clone, if that has the file."""

        def moved(found: re.Match[str]) -> str:
            own = f"{self._clone}{found[1]}"
            return own if Path(own).exists() else found[0]

        return re.sub(rf"{re.escape(str(self.top))}((?:/[^:]*)?)(?=:|$)", moved, text)

    def _check_out(self, commit: str) -> None:
        shutil.rmtree(self._clone, ignore_errors=True)
        checkout.borrow(self.top, commit, self._clone)

    def _todays_tests(self) -> list[Path]:
        files = *checkout.tracked_files(self.top), *checkout.untracked_files(self.top)
        tests = [self.top / name for name in files if _TEST_FILE.fullmatch(name)]
        tests += (
            Path(each.partition("::")[0]).resolve() for each in self._arguments if ".py" in each
        )
        return [t for t in tests if os.path.isfile(t) and _MEASURES.search(t.read_bytes())]  # noqa: PTH113


def _failed_checks(result: Result) -> list[str]:
    """A floor says nothing of the base."""
    return [finding.check for finding in result.failures if finding.check not in FLOORS]
