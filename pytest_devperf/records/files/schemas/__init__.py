"""The published JSON Schemas of the files that we write."""

import functools
import json
from importlib import resources
from typing import Any, Literal

from ....errors import InputError

Name = Literal["baselines", "bytemlperf", "details", "run-record", "tuning"]


def validate(name: Name, document: Any) -> None:
    """Raise an error that names the place, unless the document fits the schema."""
    for error in _validator(name).iter_errors(document):
        raise InputError(f"at {error.json_path}: {error.message:.200}")


@functools.cache
def _validator(name: Name) -> Any:
    import jsonschema  # slow, and a run that writes no report doesn't need it
    from referencing import Registry, Resource

    files = (file for file in resources.files(__name__).iterdir() if file.name.endswith(".json"))
    schemas = {file.name: json.loads(file.read_text(encoding="utf-8")) for file in files}
    named = ((file, Resource.from_contents(schema)) for file, schema in schemas.items())
    registry: Registry[Any] = Registry().with_resources(named)
    return jsonschema.Draft202012Validator(schemas[f"{name}.schema.json"], registry=registry)
