"""GitLab's code quality report, which puts each failure on its line of the merge request."""

import hashlib
import json
from collections.abc import Iterator, Sequence

from ..records.run import Run
from .annotations import Annotation, annotations


def render(runs: Sequence[Run]) -> Iterator[str]:
    yield json.dumps(list(map(_issue, annotations(runs[-1]))), indent=1) + "\n"


def _issue(annotation: Annotation) -> dict[str, object]:
    return {
        "description": f"{annotation.title}: " + annotation.message.replace("\n", "; "),
        "check_name": "devperf",
        "fingerprint": hashlib.sha256(annotation.case.encode(errors="replace")).hexdigest(),
        "severity": "major",
        "location": {"path": annotation.path or ".", "lines": {"begin": annotation.line}},
    }
