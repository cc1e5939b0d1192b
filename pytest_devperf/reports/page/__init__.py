"""The HTML report: one file that holds its data, its code and Plotly."""

import base64
import gzip
import html
import json
from collections.abc import Iterator, Sequence
from importlib import resources
from string import Template

from plotly.offline import get_plotlyjs

from ...core.result import Run
from .content import content

_SCRIPTS = ("dom.js", "charts.js", "overview.js", "case.js", "table.js")


def render(runs: Sequence[Run]) -> Iterator[str]:
    shown = content(runs)
    data = json.dumps(shown, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    # Packed, the library takes a third of the room and isn't parsed before the verdicts show.
    library = gzip.compress(get_plotlyjs().encode(), compresslevel=4, mtime=0)
    yield Template(_asset("page.html")).substitute(
        title=html.escape(shown["headline"]),
        style=_asset("page.css"),
        data=data.replace("<", "\\u003c"),  # so that no text can end its element
        plotly=base64.b64encode(library).decode(),
        script="\n".join(map(_asset, _SCRIPTS)),
    )


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
