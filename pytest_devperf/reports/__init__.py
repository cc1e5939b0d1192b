"""One file for each output format. Each writes from the run record alone."""

from collections.abc import Callable
from pathlib import Path

from . import bytemlperf, record

FORMATS: dict[str, Callable[[record.Record, Path], None]] = {
    "json": record.write,
    "report": bytemlperf.write,
}
