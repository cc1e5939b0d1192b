"""How a process knows that it runs in a throwaway copy of the project."""

import json
import os
from typing import NamedTuple

_VARIABLE = "DEVPERF_THROWAWAY"


class Throwaway(NamedTuple):
    """The top of the copy, and that of the user's own tree."""

    copy: str
    original: str

    @property
    def variables(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(self)}


def throwaway() -> Throwaway | None:
    value = os.environ.get(_VARIABLE)
    return Throwaway(*json.loads(value)) if value else None
