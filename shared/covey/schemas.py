"""JSON Schema checks for structured output. A schema may come from a caller, so it is not trusted."""

import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import pydantic_core
from jsonschema import Draft3Validator, Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

_SECONDS = 1
_deadline: ContextVar[float] = ContextVar("deadline")


def check_schema(schema: dict[str, Any]) -> None:
    """Raises `ValueError` unless the schema is valid and self-contained."""
    try:
        draft: Any = validators.validator_for(schema, Draft202012Validator)
        if draft is Draft3Validator:
            raise ValueError("draft 3 is not supported")
        draft.check_schema(schema, format_checker=None)
        rules = specification_with(draft.ID_OF(draft.META_SCHEMA) or "")
        _check_reachable(schema, draft, rules)
    except SchemaError as error:
        raise ValueError(f"not a valid JSON Schema at {error.json_path}: {error.message[:200]}") from None
    except Unresolvable as error:
        raise ValueError(f"$ref {error.ref[:100]!r} does not point into the schema itself") from None
    except (TypeError, AttributeError):
        raise ValueError("not a valid JSON Schema") from None


def _check_reachable(root: dict[str, Any], draft: Any, rules: Specification[Any]) -> None:
    """Every subschema, and whatever a reference points to, which may lie anywhere in the document."""
    pending, seen = [(root, Registry().resolver_with_root(rules.create_resource(root)))], set()
    targets = {id(root)}
    while pending:
        schema, resolver = pending.pop()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        if "patternProperties" in schema:  # The library matches these with a backtracking engine.
            raise ValueError("patternProperties is not supported; use propertyNames with additionalProperties")
        if "$schema" in schema and schema is not root:  # It would switch to a validator with no time limit.
            raise ValueError("$schema may stand only at the top")
        if "pattern" in schema:
            _matcher(schema["pattern"])
        for target in (resolver.lookup(schema[key]) for key in ("$ref", "$dynamicRef") if key in schema):
            if id(target.contents) not in targets:
                targets.add(id(target.contents))
                draft.check_schema(target.contents, format_checker=None)
                pending.append((target.contents, target.resolver))
        for child in rules.subresources_of(schema):
            pending.append((child, resolver.in_subresource(rules.create_resource(child))))


def violations(schema: dict[str, Any], value: Any) -> list[str]:
    """The first few ways in which the value breaks the schema."""
    body = {key: item for key, item in schema.items() if key != "$schema"}
    # With an empty registry, a $ref never becomes a request.
    validator = _bounded(validators.validator_for(schema, Draft202012Validator))(body, registry=Registry())
    _deadline.set(time.thread_time() + _SECONDS)
    try:
        return [f"{error.json_path}: {error.message[:300]}" for error in islice(validator.iter_errors(value), 10)]
    except RecursionError:
        return ["$: the schema refers to itself without end"]
    except TimeoutError:
        return ["$: checking against the schema took too long"]


@cache
def _bounded(draft: Any) -> Any:
    def timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(*arguments: Any) -> Any:
            if time.thread_time() > _deadline.get():
                raise TimeoutError
            return keyword(*arguments)

        return check

    keywords = {name: timed(keyword) for name, keyword in {**draft.VALIDATORS, "pattern": _pattern}.items()}
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


@lru_cache(256)
def _matcher(pattern: str) -> pydantic_core.SchemaValidator:
    """Pydantic's engine matches in linear time, which Python's own does not."""
    try:
        return pydantic_core.SchemaValidator(pydantic_core.core_schema.str_schema(pattern=pattern))
    except pydantic_core.SchemaError as error:
        raise ValueError(f"the pattern {pattern[:100]!r} cannot be used: {str(error).splitlines()[-1][:200]}") from None


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matcher(pattern).isinstance_python(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")
