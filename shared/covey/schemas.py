"""JSON Schema checks for structured output. A schema may come from a caller, so it is not trusted."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

_PATTERN_SECONDS = 0.1


def check_schema(schema: dict[str, Any]) -> None:
    """Raises `ValueError` unless the schema is valid, self-contained and bounded in the time that it takes."""
    try:
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
        root = Resource.from_contents(schema, DRAFT202012)
        _check_subschemas(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        raise ValueError(f"not a valid JSON Schema at {error.json_path}: {error.message[:200]}") from None
    except Unresolvable as error:
        raise ValueError(f"$ref {error.ref[:100]!r} does not point into the schema itself") from None
    except (TypeError, AttributeError):
        raise ValueError("not a valid JSON Schema") from None


def _check_subschemas(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        if "patternProperties" in resource.contents:
            raise ValueError("patternProperties is not supported; use propertyNames with additionalProperties")
        if "$ref" in resource.contents:
            resolver.lookup(resource.contents["$ref"])
    for child in resource.subresources():
        if isinstance(child.contents, dict) and "$schema" in child.contents:
            raise ValueError("$schema may stand only at the top")  # It would switch to a validator with no time limit.
        _check_subschemas(child, resolver.in_subresource(child))


def violations(schema: dict[str, Any], value: Any) -> list[str]:
    """The first few ways in which the value breaks the schema."""
    body = {key: item for key, item in schema.items() if key != "$schema"}
    # With an empty registry, a $ref never becomes a request.
    validator = _bounded(validators.validator_for(schema, Draft202012Validator))(body, registry=Registry())
    try:
        return [f"{error.json_path}: {error.message[:300]}" for error in islice(validator.iter_errors(value), 10)]
    except RecursionError:
        return ["$: the schema refers to itself without end"]


@cache
def _bounded(validator: Any) -> Any:
    return validators.extend(validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    try:
        if isinstance(value, str) and not regex.search(pattern, value, timeout=_PATTERN_SECONDS):
            yield ValidationError(f"{value!r} does not match {pattern!r}")
    except TimeoutError:
        yield ValidationError(f"matching {pattern!r} took too long")
