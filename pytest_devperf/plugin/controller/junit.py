"""The cases' metrics as properties in JUnit XML."""

from collections.abc import Iterable

import pytest

from ...compat import pytest_internals
from ...records.result import Result
from ...reports.flat_metrics import check_metrics, flat_metrics, roofline_metrics


def add_to_test(config: pytest.Config, report: pytest.TestReport, results: list[Result]) -> None:
    if not _is_strict(config):
        for result in results:
            prefix = ".".join(filter(None, ["devperf", result.origin.name]))
            report.user_properties += [(f"{prefix}.{k}", v) for k, v in _values(result).items()]


def add_to_suite(config: pytest.Config, results: Iterable[Result], problems: list[str]) -> None:
    for result in results if _is_strict(config) else ():
        for name, value in _values(result).items():
            pytest_internals.add_junit_property(config, f"{result.id}::devperf.{name}", str(value))
    for problem in problems:
        pytest_internals.add_junit_property(config, "devperf.failure", problem)


def _is_strict(config: pytest.Config) -> bool:
    """xunit2 has no properties on a test. Most readers take them, so that is up to the project."""
    if not config.getoption("xmlpath", None):
        return False
    is_chosen = pytest_internals.is_set(config, "junit_family")
    return is_chosen and config.getini("junit_family") == "xunit2"


def _values(result: Result) -> dict[str, object]:
    values = {"verdict": result.verdict, "reason": result.reason, **flat_metrics(result)}
    values |= check_metrics(result) | roofline_metrics(result)
    values["not_recorded"] = result.not_recorded or None
    return {name: value for name, value in values.items() if value is not None}
