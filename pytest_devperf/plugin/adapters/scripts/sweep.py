"""The points of a `perf_report`, and the table of their results."""

import collections
import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ....names import name_of


class Point(NamedTuple):
    """One provider at one set of x values."""

    plot: str
    x: str
    provider: str
    arguments: dict[str, Any]

    @property
    def name(self) -> str:
        return f"{self.plot}[{self.x}-{self.provider}]"


class Sweep:
    """One `triton.testing.Benchmark`. Its table is made here, since Triton's needs matplotlib."""

    def __init__(self, bench: Any, plot: str) -> None:
        self._bench = bench
        self.plot = plot
        names = list(bench.x_names)
        rows = (x if isinstance(x, list | tuple) else [x] * len(names) for x in bench.x_vals)
        self._rows = [dict(zip(names, row, strict=True)) for row in rows]
        self._results: list[Any] = []

    @staticmethod
    def all_of(benches: Sequence[Any], function: str) -> list["Sweep"]:
        """Those that share a name are told apart by the fixed arguments that differ."""
        alike = collections.defaultdict(list)
        for bench in benches:
            alike[bench.plot_name or function].append(_texts(bench.args))

        def plot(bench: Any) -> str:
            name = bench.plot_name or function
            own = _texts(bench.args)
            return "-".join([name, *(t for t in own if any(t not in o for o in alike[name]))])

        return [Sweep(bench, plot(bench)) for bench in benches]

    def points(self) -> Iterator[Point]:
        bench = self._bench
        for row in self._rows:
            for number, value in enumerate(bench.line_vals):
                provider = _text(value) if _is_plain(value) else str(bench.line_names[number])
                arguments = row | {bench.line_arg: value} | bench.args
                yield Point(self.plot, "-".join(_texts(row)), provider, arguments)

    def add(self, result: Any) -> None:
        """The next point's: a metric, or a metric with its two bounds."""
        self._results.append(result[0] if isinstance(result, list | tuple) else result)

    def table(self) -> tuple[list[str], list[list[Any]]]:
        bench = self._bench
        width = len(self._bench.line_vals)
        labels = [f"{name} ({bench.ylabel})" if bench.ylabel else name for name in bench.line_names]
        figures = (self._results[start:][:width] for start in range(0, len(self._results), width))
        rows = [[*row.values(), *own] for row, own in zip(self._rows, figures, strict=True)]
        return [*bench.x_names, *labels], rows


def _texts(values: dict[str, Any]) -> list[str]:
    return [f"{name}={_text(value)}" for name, value in values.items()]


def _is_plain(value: Any) -> bool:
    kinds = str | int | float | enum.Enum | torch.dtype | torch.device | None
    return isinstance(value, kinds) or type(value).__module__ == "numpy"


def _text(value: Any) -> str:
    """It has no address in it, so that every process names a point alike."""
    if isinstance(value, list | tuple):
        return "x".join(map(_text, value))
    if isinstance(value, dict):
        return "-".join(_texts(value))
    if isinstance(value, torch.Tensor):
        return _text(value.item() if value.numel() == 1 else tuple(value.shape))
    plain = _is_plain(value) or not (callable(value) or " at 0x" in repr(value))
    return str(value).removeprefix("torch.") if plain else name_of(value)
