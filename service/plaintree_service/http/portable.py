"""Rewrite pydantic's JSON Schemas into forms that the client generators for Go, Java and TypeScript get right.

Every value that was valid stays valid, so nothing changes on the wire.
"""

import json
import re
from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]

REF = "#/components/schemas/{model}"
_NULL = {"type": "null"}
_NULLABLE = {"x-nullable": True}  # only openapi-generator reads it
_FORMATS = {"number": "double", "integer": "int64"}  # without one, a generator takes 32 bits
_ELEMENTS = {"array": "items", "object": "additionalProperties"}
_UNION_NAMES = {
    "BooleanOrNumberOrString": "Label",
    "BooleanOrNumberOrObjectOrString": "Prediction",
    "NumberOrObject": "NumberOrMap",
    "ArrayOrString": "Target",
}


def make_portable(document: Schema) -> None:
    schemas: dict[str, Schema] = document["components"]["schemas"]
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    in_requests = _reachable([operation.get("requestBody") for operation in operations], schemas)
    for name, schema in list(schemas.items()):
        if name in in_requests:
            _move_defaults_to_descriptions(schema)
        elif "properties" in schema:
            # Otherwise Go and Java refuse an answer with a field that a later release has added.
            schema["additionalProperties"] = True
        _rewrite(schema, schemas)
    for operation in operations:
        for parameter in operation.get("parameters", ()):
            _rewrite(parameter["schema"], schemas)


def _reachable(pending: list[Any], schemas: dict[str, Schema]) -> set[str]:
    seen: set[str] = set()
    while pending:
        names = set(re.findall(REF.format(model=r"([\w-]+)"), json.dumps(pending.pop()))) - seen
        seen |= names
        pending += map(schemas.get, names)
    return seen


def _move_defaults_to_descriptions(schema: Schema) -> None:
    """openapi-typescript makes a field with a `default` required, so its client would have to send every setting."""
    for field in schema.get("properties", {}).values():
        if (default := field.pop("default", None)) is not None:
            field["description"] = f"{field.get('description', '')} Default: `{json.dumps(default)}`.".lstrip()


def _rewrite(schema: Schema, schemas: dict[str, Schema]) -> None:
    if variants := schema.pop("anyOf", None):
        disjoint = _disjoint([variant for variant in variants if variant != _NULL])
        for variant in disjoint:
            _rewrite(variant, schemas)
        only = disjoint[0] if len(disjoint) == 1 else _named_union(disjoint, schemas)
        # The generator keeps equal schemas as one object. Unless this one differs, its twins become nullable too.
        schema.update({"anyOf": [only | _NULLABLE, _NULL]} if _NULL in variants else only)
        return
    if kind := _FORMATS.get(schema.get("type", "")):
        schema["format"] = kind
    for part in (*schema.get("properties", {}).values(), *map(schema.get, _ELEMENTS.values())):
        if isinstance(part, dict):
            _rewrite(part, schemas)


def _disjoint(variants: list[Schema]) -> list[Schema]:
    """At most one variant of each JSON type, which is all that the generated code tells apart.

    Beside an integer, Java would read 1.5 as 1. Two kinds of list or of object become one, with either kind of element.
    """
    by_type: dict[str, Schema] = {}
    for variant in variants:
        kind: str = variant.get("type") or variant.get("$ref", "any")
        if earlier := by_type.get(kind):
            element = _ELEMENTS[kind]
            variant = variant | {element: {"anyOf": [earlier[element], variant[element]]}}
        by_type[kind] = variant
    if "number" in by_type:
        by_type.pop("integer", None)
    return list(by_type.values())


def _named_union(variants: list[Schema], schemas: dict[str, Schema]) -> Schema:
    """A reference to one shared type, in place of a type for each field. With `oneOf`, Go would need a library."""
    kinds = sorted(variant["type"] for variant in variants)
    name = "Or".join(map(str.title, kinds))
    union = {"anyOf": [_as_variant(variant, schemas) for variant in variants]}
    # Go reads `{}` only into a union that may be null.
    return _define(_UNION_NAMES.get(name, name), union | _NULLABLE if "object" in kinds else union, schemas)


def _as_variant(schema: Schema, schemas: dict[str, Schema]) -> Schema:
    """Java's unions cannot hold a map, a list of strings or a date, but they can hold classes of their own."""
    match schema:
        case {"additionalProperties": {"$ref": element} | {"type": element}}:
            return _define(f"{element.rpartition('/')[2].title()}Map", schema | {"allOf": [schema]}, schemas)
        case {"items": {"type": "string"} as text}:  # A union of only `text` would be taken for a string again.
            return schema | {"items": _define("Text", {"anyOf": [text, text | {"minLength": 0}]}, schemas)}
        case {"format": "date"}:
            return {"type": "string"}
    return schema


def _define(name: str, schema: Schema, schemas: dict[str, Schema]) -> Schema:
    if schemas.setdefault(name, schema) != schema:
        raise TypeError(f"Two different schemas would be called {name}.")
    return {"$ref": REF.format(model=name)}
