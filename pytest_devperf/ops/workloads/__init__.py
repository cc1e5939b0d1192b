"""ByteMLPerf's workload files and our own suites, as lists of problems."""

from collections.abc import Iterable
from pathlib import Path

from ...errors import blaming
from ...records.files.reading import read_json
from ...units import MIB
from .. import Catalogue
from ..problem import Problem
from . import cases_format, llm_format, shape_formats
from .document import Node

MAX_FILE_BYTES = 8 * MIB


def workload_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(f for f in path.rglob("*") if f.suffix.lower() == ".json" and f.is_file())


def read_workload(path: Path, catalogue: Catalogue) -> list[Problem]:
    """A file's distinct problems, in its order."""
    root = Node(read_json(path, MAX_FILE_BYTES))
    with blaming(path):
        if llm_format.is_its_form(root):
            return distinct(llm_format.read_problems(root, catalogue))
        if "cases" not in root.fields():
            return distinct(shape_formats.read_problems(root, catalogue))
        with blaming("at the file's name, which gives the operator"):
            operator = catalogue.find(path.stem)
        return distinct(cases_format.read_problems(root, operator))


def distinct(problems: Iterable[Problem]) -> list[Problem]:
    """Without duplicates. The last of each stays, so a file still ends with its last shape."""
    return list({problem.name: problem for problem in reversed(list(problems))}.values())[::-1]
