"""Schemas from a remote source, which may hold what cannot be checked safely, such as a pattern that looks ahead."""

from collections.abc import Iterator
from typing import Any

from covey.schemas import check_schema


def checkable(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema of an object, or else as much of it as can be checked. That never refuses what the whole allows."""
    if _is_checkable(schema):
        return schema
    properties, required = schema.get("properties"), {"required": schema.get("required")}
    kept = {name: _part(each) for name, each in properties.items()} if isinstance(properties, dict) else {}
    return {"type": "object", "properties": kept, **(required if _is_checkable(required) else {})}


def _part(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict) or "$ref" in schema:
        return {}
    outline = {key: schema[key] for key in ("type", "enum", "title", "description") if key in schema}
    return next((each for each in (schema, outline) if "$" not in "".join(_keys(each)) and _is_checkable(each)), {})


def _keys(value: Any) -> Iterator[str]:
    """At every depth. A reference or a dialect would mean something else away from its root."""
    if isinstance(value, dict):
        yield from value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys(child)


def _is_checkable(schema: dict[str, Any]) -> bool:
    try:
        check_schema(schema)
    except (ValueError, RecursionError):
        return False
    return True
