"""Telling a folder's benchmark scripts from its other modules, without running any."""

import re
from pathlib import Path

_TIMERS = re.compile(rb"\b(perf_report|do_bench\w*)\b")
_IMPORTS = re.compile(
    rb"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+([\w., \t]+|\()", re.MULTILINE
)


def script_files(path: Path) -> list[Path]:
    """Those that time something, by themselves or through another module of the folder."""
    if path.is_file():
        return [path] if path.suffix == ".py" else []
    found = (file for file in sorted(path.rglob("*.py")) if not _is_foreign(file.relative_to(path)))
    sources = {file: file.read_bytes() for file in found}
    imports = {file: _imported_names(source) for file, source in sources.items()}
    timing = {file for file, source in sources.items() if _TIMERS.search(source)}
    helpers = {
        file for file in timing if any(file.stem in imports[o] for o in sources if o != file)
    }
    timing |= {file for file in sources if imports[file] & {helper.stem for helper in helpers}}

    def is_script(file: Path) -> bool:
        is_module = file in helpers or re.match("test_|conftest|__init__", file.name)
        return b"__main__" in sources[file] or not is_module

    return sorted(filter(is_script, timing))


def times_something(script: Path) -> bool:
    """By itself, and not through another module."""
    return bool(_TIMERS.search(script.read_bytes()))


def _is_foreign(path: Path) -> bool:
    return any(part.startswith(".") or part.endswith("-packages") for part in path.parts)


def _imported_names(source: bytes) -> set[str]:
    statements = b" ".join(b" ".join(parts) for parts in _IMPORTS.findall(source))
    return set(re.findall(r"\w+", statements.decode()))
