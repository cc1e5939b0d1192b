"""The published JSON Schemas of the files that we write."""

import functools
import json
from importlib import resources
from typing import Any, Literal

import jsonschema
from referencing import Registry, Resource

Name = Literal["baselines", "bytemlperf", "run-record"]


def validate(name: Name, document: Any) -> None:
    """Raise `jsonschema.ValidationError` unless the document fits the schema."""
    _validator(name).validate(document)


@functools.cache
def _validator(name: Name) -> jsonschema.Draft202012Validator:
    schemas = {
        file.name: json.loads(file.read_text(encoding="utf-8"))
        for file in resources.files(__name__).iterdir()
        if file.name.endswith(".json")
    }
    registry: Registry[Any] = Registry().with_resources(
        (file, Resource.from_contents(schema)) for file, schema in schemas.items()
    )
    return jsonschema.Draft202012Validator(schemas[f"{name}.schema.json"], registry=registry)
