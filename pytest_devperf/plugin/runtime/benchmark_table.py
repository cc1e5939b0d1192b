"""Handing our samples to pytest-benchmark, for its table, its JSON and its saved runs."""

import json
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import pytest
from pytest_benchmark.stats import Metadata

from ...compat import pytest_internals
from ...records.result import Result
from .code_description import digest

ADOPTED = pytest.StashKey[Any]()  # the test's `benchmark` fixture

# The table repeats our metrics, and is shown only to those who ask for it by such an option.
_FOR_THE_TABLE = tuple(
    f"--benchmark-{name}"
    for name in (
        "columns",
        "sort",
        "group-by",
        "name",
        "time-unit",
        "compare",
        "verbose",
        "histogram",
    )
)


def labels_of(item: pytest.Item) -> dict[str, Any]:
    """What pytest-benchmark groups a test by, as builtin types."""
    marker = item.get_closest_marker("benchmark")
    spec = getattr(item, "callspec", None)
    labels: dict[str, Any] = {"name": item.name, "path": str(item.path), "extra_info": {}}
    labels["group"] = marker.kwargs.get("group") if marker else None
    labels["param"] = spec.id if spec else None
    labels["params"] = _without_secrets(spec.params, spec.id) if spec else None
    fixture = item.stash.get(ADOPTED, None)
    if fixture:
        labels |= {"group": fixture.group, "extra_info": fixture.extra_info}
    return dict(json.loads(json.dumps(labels, default=lambda v: repr(v)[:100], skipkeys=True)))


def _without_secrets(parameters: dict[str, Any], id: str) -> dict[str, Any]:
    """Only a value that the test's id shows already is kept."""
    shown = {}
    for name, value in parameters.items():
        is_in_id = isinstance(value, str | int | float | None) and str(value) in id
        shown[name] = value if is_in_id else digest(value)
    return shown


def entry_for(fixture: Any, result: Result) -> Metadata:
    calls = result.measurement.description.batch_calls if result.measurement else 1
    entry = Metadata(fixture, calls, {"timer": "devperf", "disable_gc": True})
    # A test may read its stats, so one that isn't timed gets its first call's time.
    untimed = [result.measurement.description.call_seconds] if result.measurement else []
    for sample in result.samples or untimed:
        entry.update(sample * calls)
    return entry


def publish(config: pytest.Config, results: Iterable[tuple[Result, dict[str, Any]]]) -> None:
    session = pytest_internals.benchmark_session(config)
    if session is None:
        return
    for result, labels in results:
        if not result.timed:
            continue
        suffix = f"::{result.origin.name}" if result.origin.name else ""
        figures = {"verdict": result.verdict, "change_pct": result.change_pct, **result.row}
        fixture = SimpleNamespace(**labels, cprofile_stats=None, has_error=False)
        fixture.name = labels["name"] + suffix
        fixture.fullname = result.id
        fixture.extra_info = {**labels["extra_info"], "devperf": figures}
        session.benchmarks.append(entry_for(fixture, result))
    typed = [*config.invocation_params.args, *config.getini("addopts")]
    if not any(str(argument).startswith(_FOR_THE_TABLE) for argument in typed):
        session.quiet = True  # its files are still written
