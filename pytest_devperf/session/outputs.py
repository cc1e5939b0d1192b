"""Writing the files that a run was asked for."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest

from ..errors import InputError
from ..files.writing import write_atomically
from ..records.run import Run
from ..reports import FORMATS, record


def write_outputs(config: pytest.Config, run: Run, paths: Mapping[str, str]) -> Iterator[str]:
    """Yields what went wrong. One file's failure doesn't cost the others."""
    amended = None
    if config.hook.pytest_devperf_record.get_hookimpls():
        document = record.to_record(run)
        config.hook.pytest_devperf_record(config=config, record=document)
        try:
            amended = record.render_amended(document)
            run = record.from_record(document)
        except InputError as error:
            yield f"{error}; see what pytest_devperf_record hooks did to it. It is kept unamended"
    for name, path in paths.items():
        try:
            if name == "json" and amended:
                write_atomically(Path(path), amended)
            else:
                FORMATS[name].write([run], Path(path))
        except InputError as error:
            yield f"--devperf-{FORMATS[name].option}: {error}"
