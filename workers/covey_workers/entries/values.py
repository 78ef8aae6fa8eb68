"""Results and exceptions in the journal. Code always gets what a replay would give it, also the first time."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any, get_type_hints

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from covey.redaction import describe, diagnostic, redact
from covey.steps import StepFailed
from covey.text import digest_of, dump, load, scrub

MAX_RESULT_BYTES = 16 * 2**20


def storable(value: Any, what: str) -> Any:
    try:
        text = to_json(scrub(value), inf_nan_mode="constants", bytes_mode="base64").decode()
    except ValueError as error:
        raise TypeError(f"{what} is not JSON: {error}") from None
    if len(text) > MAX_RESULT_BYTES:
        raise ValueError(f"{what} is larger than {MAX_RESULT_BYTES} bytes of JSON.")
    try:
        return load(redact(text))
    except ValueError as error:
        raise TypeError(f"{what} is not JSON: {error}") from None


def as_returned_by(function: Callable[..., Any], value: Any) -> Any:
    """With the type that the function declares, such as a dataclass or a Pydantic model, if the value fits it."""
    with suppress(Exception):
        return _adapter(get_type_hints(function)["return"]).validate_json(dump([value]), strict=True)[0]
    return value


@lru_cache(1000)
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(tuple[annotation], config={"val_json_bytes": "base64"})


def fingerprint(value: Any) -> str:
    """The same in every process. An object that is not data counts only by its class."""
    try:
        return digest_of(dump(to_jsonable_python(_ordered(value), fallback=_class_of, bytes_mode="base64")))
    except (ValueError, RecursionError):
        return ""


def _ordered(value: Any) -> Any:
    if isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type)):
        return _ordered({name: getattr(value, name, None) for name in _fields_of(value)})
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, dict):
        return sorted((fingerprint(key), fingerprint(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_ordered(item) for item in value]
    return _class_of(value) if isinstance(value, Iterator) else scrub(value)  # Reading an iterator would use it up.


def _fields_of(value: Any) -> list[str]:
    return (
        list(type(value).model_fields) if isinstance(value, BaseModel) else [f.name for f in fields(value) if f.compare]
    )


def _class_of(value: Any) -> str:
    return type(value).__qualname__


def freeze(error: BaseException) -> dict[str, Any]:
    kind, attributes, args = type(error), {}, [diagnostic(str(error))]
    with suppress(Exception):
        args = storable(
            OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args, ""
        )  # With its path.
    for name, value in ((name, value) for name, value in vars(error).items() if not name.startswith("__")):
        with suppress(Exception):
            attributes[name] = storable(value, "")
    names = {"module": kind.__module__, "class": kind.__qualname__}
    return {**names, "args": args, "attributes": attributes, "message": describe(error)}


def thaw(frozen: dict[str, Any]) -> Exception:
    """Its class, its arguments and those of its attributes that are JSON."""
    with suppress(Exception):
        kind: Any = resolve_name(f"{frozen['module']}:{frozen['class']}")
        if issubclass(kind, Exception):
            error: Exception = kind.__new__(kind, *frozen["args"])
            builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins")
            builtin.__init__(error, *frozen["args"])
            vars(error).update(frozen["attributes"])
            str(error)  # It may need an attribute that was not JSON.
            return error
    return StepFailed(frozen["message"])
