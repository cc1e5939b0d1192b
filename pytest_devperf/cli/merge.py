"""Join shards' run records, baselines or tuning tables. With --base it is a git merge driver."""

import argparse
import collections
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..records.files.entry_file import EntryFormat
from ..records.files.merging import by_revision, three_way
from ..records.files.reading import read_json
from ..records.files.tunableop import read_tunableop, write_tunableop
from ..records.files.tuning_table import TUNING, TuningTable
from ..records.files.writing import write_atomically
from ..reports import record
from ..units import MOST_LISTED, counted
from ..verdicts.baselines.store import BASELINES
from . import arguments

_CLASS_NAME = re.compile(r"cpu-.+-\d+t(-.+)?|(cuda|xpu|mps)-.+")


def declare(parser: argparse.ArgumentParser) -> None:
    add = functools.partial(parser.add_argument, type=Path)
    add("files", nargs="+", metavar="PATH", help="files of one kind, or baseline folders")
    kept = "a record is replaced; other files keep their entries. .csv is TunableOp's format"
    add("-o", "--output", required=True, help=kept)
    base = "what the files started from: with it, deletions count too"
    add("--base", metavar="FILE", help=base)


def run(options: argparse.Namespace) -> int:
    files = options.files
    output = options.output
    base = options.base
    missing = next((path for path in [*files, base] if path and not path.exists()), None)
    if missing:
        raise InputError(f"{missing} does not exist; name records, baselines or tuning tables")
    folders = all(path.is_dir() for path in files)
    arguments.check_output("--output", output, [], folder=folders)
    if not folders:
        return _merge_files(files, output, base)
    if base:
        raise InputError("--base merges single files; name those, not their folders")
    by_name = collections.defaultdict(list)
    for folder in files:
        for path in sorted([*folder.glob("*.json"), *folder.glob("tuning/*.json")]):
            by_name[path.relative_to(folder)].append(path)
    if not by_name:
        raise InputError(f"{files[0]} holds no .json file; name folders of baselines")
    codes = []
    for name, paths in by_name.items():
        kind = TUNING if name.parent.name else BASELINES
        codes.append(_merge_entries(kind, paths, output / name, None))
    return max(codes)


def _merge_files(files: list[Path], output: Path, base: Path | None) -> int:
    existing = [output] if output.exists() and output.stat().st_size > 0 else []
    kinds = {_kind(path): path for path in [*existing, *files]}
    if len(kinds) > 1:
        found = " and ".join(f"{path} holds {kind}" for kind, path in kinds.items())
        raise InputError(f"{found}; merge files of one kind")
    if "a run record" in kinds:
        return _merge_records(files, output)
    if "baselines" in kinds:
        _require_one_class([*files, output])
        return _merge_entries(BASELINES, files, output, base)
    if any(map(_is_csv, [*files, output])) and not base:
        return _merge_with_csv(files, output)
    return _merge_entries(TUNING, files, output, base)


def _kind(path: Path) -> str:
    document = {"tuning": {}} if _is_csv(path) else read_json(path, record.MAX_FILE_BYTES)
    if record.is_record(document):
        return "a run record"
    keys = {key.lower() for key in document} if isinstance(document, dict) else set()
    if not keys & {"baselines", "tuning"}:
        raise InputError(f"{path} is not a run record, a baselines file or a tuning table")
    return "baselines" if "baselines" in keys else "a tuning table"


def _merge_records(files: list[Path], output: Path) -> int:
    """Of a case that was run twice, the later file's result stays."""
    documents = {path: read_json(path, record.MAX_FILE_BYTES) for path in files}
    runs = {path: record.run_in(path, document) for path, document in documents.items()}
    arguments.require_one_class(runs)
    if len({str(run.environment.get("against")) for run in runs.values()}) > 1:
        raise InputError("the records were judged against different bases; name one run's shards")
    cases = {case["id"]: case for document in documents.values() for case in document["cases"]}
    keys = {result.origin.key for run in runs.values() for result in run.results}
    selections = {run.selection for run in runs.values()}
    joined = documents[files[0]] | {
        "cases": list(cases.values()),
        "gone": sorted({key for run in runs.values() for key in run.gone} - keys),
        "notes": list(dict.fromkeys(note for run in runs.values() for note in run.notes)),
        "interrupted": any(run.interrupted for run in runs.values()),
        "updated": all(run.updated for run in runs.values()),
        "selection": list(selections.pop()) if len(selections) == 1 else [],
    }
    write_atomically(output, record.render_document(joined))
    repeats = sum(len(run.results) for run in runs.values()) - len(cases)
    replaced = f"; a later file replaced {counted(repeats, 'result')}" if repeats else ""
    print(f"{output}: {counted(len(cases), 'case')}{replaced}")
    return 0


def _require_one_class(paths: Sequence[Path]) -> None:
    """A baselines file says its class only by its name."""
    classes = {path.stem: path for path in paths if _CLASS_NAME.fullmatch(path.stem)}
    if len(classes) > 1:
        first, second, *_ = classes.values()
        raise InputError(
            f"{first} and {second} are named after different device classes, and each class has "
            "its own file; merge their folders instead"
        )


def _merge_entries(kind: EntryFormat[Any], files: list[Path], out: Path, base: Path | None) -> int:
    sides = list(map(kind.read, files))
    # git hands over an empty base when both branches added the file.
    ancestor = kind.read(base) if base and base.stat().st_size else {}
    is_a_shard = out.resolve() in map(Path.resolve, files)
    conflicts: list[str] = []

    def edit(stored: dict[str, Any]) -> None:
        if base:
            entries, found = three_way(ancestor, sides)
        else:
            entries, found = by_revision(stored, sides, is_a_shard)
        conflicts.extend(found)
        stored.clear()
        stored.update(entries)

    print(f"{out}: {counted(len(kind.change(out, edit)), 'entry', 'entries')}")
    return _reported(conflicts)


def _merge_with_csv(files: list[Path], output: Path) -> int:
    """A CSV has no revisions, so of two entries the first stays, as it does in torch."""
    paths = [output, *files] if output.exists() else files
    table, *others = (read_tunableop(p) if _is_csv(p) else TuningTable.load(p) for p in paths)
    for other in others:
        table.merge(other)
    if _is_csv(output):
        write_tunableop(table, output)
    else:
        table.save(output)
    print(f"{output}: {counted(len(table), 'entry', 'entries')}")
    return 0


def _reported(conflicts: list[str]) -> int:
    """Prints them, and returns the exit code."""
    if not conflicts:
        return 0
    count = counted(len(conflicts), "entry", "entries")
    print(f"The files disagree on {count}. The earliest file's stays; record again:")
    for key in conflicts[:MOST_LISTED]:
        print(f"  {key}")
    return 1


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"
