"""One file for each output format. A line in FORMATS gives it its options."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..records.run import Run


class Format(NamedTuple):
    """An output format. Its module has `render(runs)`, or for a folder `write(runs, folder)`.

    The runs come oldest first, and a format without a history shows the last.
    """

    module: str  # imported when it is used, since every pytest run reads this table
    what: str
    option: str | None = None  # --devperf-<option>, if pytest itself writes it
    folder: bool = False
    needs: str | None = None  # a package that comes with the extra of the option's name

    @property
    def metavar(self) -> str:
        return "DIR" if self.folder else "FILE"

    def check(self, path: Path) -> None:
        """Refuse a report that can't be written, before anything is measured for it."""
        from ..errors import InputError
        from ..records.files.writing import check_writable

        if self.needs and not importlib.util.find_spec(self.needs):
            raise InputError(
                f"this report needs {self.needs}: pip install {self.needs}, "
                f"or install pytest-devperf with its {self.option} extra"
            )
        check_writable(path, folder=self.folder)

    def render(self, runs: Sequence[Run]) -> Iterable[str]:
        chunks: Iterable[str] = self._loaded().render(runs)
        return chunks

    def write(self, runs: Sequence[Run], path: Path) -> None:
        from ..gc_pause import gc_paused
        from ..records.files.writing import write_atomically

        with gc_paused():  # or it would walk a large run's results again and again
            if self.folder:
                self._loaded().write(runs, path)
            else:
                write_atomically(path, self.render(runs))

    def _loaded(self) -> Any:
        return importlib.import_module(f"{__name__}.{self.module}")


FORMATS = {
    "json": Format("record", "the run record", option="json"),
    "bytemlperf": Format("bytemlperf", "ByteMLPerf result files", option="report", folder=True),
    "html": Format("page", "a report for the browser, in one file", option="html", needs="plotly"),
    "markdown": Format("markdown", "a summary for a pull request or a job", option="markdown"),
    "gitlab": Format("gitlab", "a code quality report for GitLab", option="gitlab"),
    "github": Format("github", "annotations for GitHub Actions"),
    "csv": Format("spreadsheet", "a table with a line for each case"),
    "bencher": Format("bencher", "Bencher Metric Format"),
    "github-action-benchmark": Format("action_benchmark", "the customSmallerIsBetter list"),
}
