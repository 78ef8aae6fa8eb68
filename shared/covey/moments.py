"""Dates and times that callers give."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter, ValidationError, WithJsonSchema

from covey.fields import Age


def _not_a_number(value: Any) -> Any:
    # Pydantic would read 2027 as seconds since 1970.
    if not isinstance(value, str) or (re.fullmatch(r"[-+\d.]*", value) and "-" not in value[1:]):
        raise ValueError("expected a date such as 2027-01-31, or an RFC 3339 time")
    return value


def _ago(value: Any) -> Any:
    if isinstance(value, str) and value.endswith(tuple("smhd")):
        try:
            return (datetime.now(UTC) - timedelta(seconds=TypeAdapter(Age).validate_python(value))).isoformat()
        except ValidationError:
            raise ValueError('expected a date, an RFC 3339 time, or how long ago, such as "90m" or "2d"') from None
    return value


Moment = Annotated[datetime, BeforeValidator(_not_a_number)]
Past = Annotated[Moment, BeforeValidator(_ago), WithJsonSchema({"type": "string", "examples": ["2h", "2027-01-31"]})]


def seconds_of(moment: datetime | None) -> float | None:
    """A date, or a time with no zone, is in UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
