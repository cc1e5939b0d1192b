"""The CSV of PyTorch's TunableOp. torch knows only commas and no quotes, so we write that."""

import csv
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError, blaming
from ...units import MIB
from .reading import damage, read_text
from .tuning_table import AnyPath, TuningTable
from .writing import write_atomically

_MAX_FILE_BYTES = 256 * MIB
_MANDATORY = "PT_VERSION"
_VALIDATOR_LINE = re.compile(r'^ *"?validator"? *([,;\t])', re.IGNORECASE | re.MULTILINE)


def _with_ordinal(path: AnyPath, ordinal: int | None) -> Path:
    """As torch names the file of one device: in place of `%d`, or else before the extension."""
    path = Path(path)
    if ordinal is None:
        return path
    if "%d" in path.name:
        return path.with_name(path.name.replace("%d", str(ordinal)))
    return path.with_stem(f"{path.stem}{ordinal}")


def read_tunableop(path: AnyPath, ordinal: int | None = None) -> TuningTable:
    path = _with_ordinal(path, ordinal)
    with blaming(path):
        return _parse(read_text(path, _MAX_FILE_BYTES))


def _parse(text: str) -> TuningTable:
    problem = damage(text)
    if problem:
        raise InputError(problem)
    # A spreadsheet may have saved it with another separator, which the validators' lines show.
    found = _VALIDATOR_LINE.search(text)
    separator = found[1] if found else ","
    lines = text.splitlines(keepends=True)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, cells) for cells in map(_trimmed, reader) if cells]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}; check its quotes") from None
    table = TuningTable()
    for number, cells in rows:
        if cells[0].lower() == "validator" and len(cells) > 1:
            value = ",".join(cells[2:])
            if table.validators.setdefault(cells[1], value) != value:
                raise InputError(f"line {number}: validator {cells[1]} has two values; keep one")
    if _MANDATORY not in table.validators:
        hint = "Is it TunableOp's, with commas, semicolons or tabs to separate the fields?"
        raise InputError(f"it has no line 'Validator,{_MANDATORY},<version>'. {hint}")
    for number, cells in (row for row in rows if row[1][0].lower() != "validator"):
        try:
            _add(table, cells)
        except ValueError:
            raise InputError(
                f"line {number}: expected operator,parameters,kernel[,milliseconds], "
                f"got {','.join(cells)!r:.80}"
            ) from None
    return table


def _add(table: TuningTable, cells: list[str]) -> None:
    operator, params, kernel, *time = itertools.takewhile(_is_no_log, cells)
    [milliseconds] = (float(t.replace(",", ".")) for t in time) if time else [None]
    tail = ", ".join(cells[3 + len(time) :])
    if milliseconds == math.inf:  # no candidate could be timed, and JSON has no such number
        milliseconds = None
        tail = f"inf,{tail}".removesuffix(",")
    if not table.lookup(operator, params):  # of two, torch too keeps the first
        table.add(operator, params, kernel, milliseconds, tail or None)


def _is_no_log(cell: str) -> bool:
    """With PYTORCH_TUNABLEOP_BLAS_LOG, torch ends each line with the call's parameters."""
    return not cell.startswith("BLAS_PARAMS")


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return [] if cells == ["sep="] else cells  # Excel's line that names the separator


def write_tunableop(table: TuningTable, path: AnyPath, ordinal: int | None = None) -> None:
    path = _with_ordinal(path, ordinal)
    with blaming(f"can't write {path}"):
        lines = [",".join(cells) + "\n" for cells in _rows(table)]
    write_atomically(path, lines)


def _rows(table: TuningTable) -> Iterator[list[str]]:
    validators = next((entry.validators for entry in table), table.validators)
    if _MANDATORY not in validators:
        raise InputError(f"TunableOp needs the validator {_MANDATORY}")
    yield from (["Validator", key, value] for key, value in validators.items())
    for entry in table:
        entry.check(validators)  # the file has one set for all its entries
        cells = [entry.operator, entry.params, entry.kernel]
        which = f"{entry.key}, {entry.kernel!r}"
        if any("," in cell or len(f"{cell}.".splitlines()) > 1 for cell in cells):
            raise InputError(f"{which} has a comma or a line break; rename it")
        altered = any(cell != cell.strip() or cell.startswith('"') for cell in cells)
        if altered or entry.operator.lower() == "validator":
            raise InputError(f"{which} wouldn't read back alike; rename it")
        time = entry.milliseconds
        if time is not None:  # as torch prints it, if that loses no digit
            cells.append(f"{time:g}" if float(f"{time:g}") == time else repr(time))
        yield [*cells, entry.tail] if entry.tail else cells
