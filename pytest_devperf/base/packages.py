"""Which packages differ between this Python environment and another."""

import json
import subprocess
import sys

from ..records.baseline import software_difference

_LISTING = (
    "import importlib.metadata as m, json; "
    "print(json.dumps({str(d.name).lower(): d.version for d in list(m.distributions())[::-1]}))"
)


def package_difference(python: str) -> str:
    """Such as `torch 2.6.0 -> 2.7.0`. The other's versions come first."""
    return software_difference(_packages(python), _packages(sys.executable))


def _packages(python: str) -> dict[str, str]:
    listed = subprocess.run([python, "-c", _LISTING], capture_output=True, encoding="utf-8")
    lines = listed.stdout.splitlines()  # a sitecustomize may have printed too
    return dict(json.loads(lines[-1])) if listed.returncode == 0 else {}
