"""The fields of a form for the answer that a run asks for, and the value that such a form sends.

A field is named `text` or `json` by how its value is read, or `list` for checkboxes, then `:KEY` within an object.
"""

from typing import Any, NamedTuple

from starlette.datastructures import FormData

from covey import text
from covey.errors import invalid
from covey_api.pages.dashboard.wording import text_of

_MOST_FIELDS = 50


class Field(NamedTuple):
    name: str
    control: str
    label: str
    hint: str
    required: bool
    default: str
    options: list[tuple[str, str]]
    """Each value as JSON, with its label."""


def _options(schema: Any) -> list[tuple[str, str]]:
    if not isinstance(schema, dict):
        return []
    if schema.get("type") == "boolean":
        return [("true", "Yes"), ("false", "No")]
    choices = schema.get("oneOf") or schema.get("anyOf") or []
    if choices and all(isinstance(choice, dict) and "const" in choice for choice in choices):
        return [(text.dump(choice["const"]), text_of(choice.get("title", choice["const"]))) for choice in choices]
    return [(text.dump(value), text_of(value)) for value in schema.get("enum", ())]


def _field(schema: Any, key: str | None, required: bool) -> Field:
    schema = schema if isinstance(schema, dict) else {}
    kind, control, options = "json", "json", _options(schema)
    if options:
        control = "choice"
    elif schema.get("type") == "array" and (options := _options(schema.get("items"))):
        kind = control = "list"
    elif schema.get("type") == "string":
        kind, control = "text", "paragraph" if key is None else "line"
    elif schema.get("type") in ("integer", "number"):
        control = "number"
    default = "" if "default" not in schema else schema["default"] if kind == "text" else text.dump(schema["default"])
    label, hint = schema.get("title") or key or "Answer", schema.get("description", "")
    return Field(kind if key is None else f"{kind}:{key}", control, str(label), str(hint), required, default, options)


def form_of(schema: dict[str, Any] | None) -> tuple[list[Field], str]:
    """The fields, and the answer as JSON when none is filled in."""
    try:
        if schema and schema.get("type") == "object" and len(keys := schema["properties"]) <= _MOST_FIELDS:
            fields = {key: _field(each, key, key in schema.get("required", ())) for key, each in keys.items()}
            unticked: dict[str, list[Any]] = {
                key: [] for key, field in fields.items() if field.control == "list" and field.required
            }
            return list(fields.values()), text.dump(unticked)
        field = _field({"type": "string"} if schema is None else schema, None, schema is not None)
    except (AttributeError, KeyError, TypeError):  # A server's odd schema must not take the whole inbox down.
        field = _field({}, None, True)
    return [field], "[]" if field.control == "list" else "null"


def value_of(form: FormData) -> Any:
    answer = _parse("value", form.get("blank", "null"))
    for name in form:
        kind, keyed, key = name.partition(":")
        if kind not in ("text", "json", "list"):
            continue
        values = [each if kind == "text" else _parse(key or "value", each) for each in form.getlist(name)]
        value = values if kind == "list" else values[0]
        answer = {**answer, key: value} if keyed and isinstance(answer, dict) else value
    return answer


def _parse(name: str, sent: object) -> Any:
    try:
        return text.load(str(sent))
    except ValueError as error:
        raise invalid(f"{name}: not usable JSON: {error}.") from None
