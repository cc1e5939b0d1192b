"""The HTML report: one file that holds its data, its code and Plotly."""

import base64
import gzip
import html
import json
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from string import Template
from typing import Any

from ...records.run import Run
from . import content

_SCRIPTS = ("dom.js", "charts.js", "overview.js", "case.js", "table.js")
_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode


def render(runs: Sequence[Run]) -> Iterator[str]:
    return filled("page.html", _SCRIPTS, content.overview(runs), content.cases(runs))


def filled(
    template: str, scripts: Iterable[str], shown: dict[str, Any], cases: Iterable[object]
) -> Iterator[str]:
    from plotly.offline import get_plotlyjs  # it is optional

    # Packed, the library takes a third of the room and isn't parsed before the verdicts show.
    library = gzip.compress(get_plotlyjs().encode(), compresslevel=4, mtime=0)
    parts = {"title": html.escape(shown["headline"]), "plotly": base64.b64encode(library).decode()}
    parts |= {"style": _asset("page.css"), "script": "\n".join(map(_asset, scripts))}
    halves = _asset("frame.html").replace("$body", _asset(template)).split("$data")
    before, after = (Template(text).substitute(parts) for text in halves)
    # Case by case, so that a large run's page is never in memory whole.
    yield f'{before}{_data(shown).removesuffix("}")},"cases":['
    for index, case in enumerate(cases):
        yield f",{_data(case)}" if index else _data(case)
    yield "]}" + after


def _data(value: object) -> str:
    return _json(value).replace("<", "\\u003c")  # so that no text can end its element


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
