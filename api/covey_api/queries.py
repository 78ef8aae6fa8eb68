"""Query parameters that several routes take."""

import re
from datetime import UTC, datetime
from typing import Annotated

from fastapi import Query
from pydantic import BeforeValidator

WaitSeconds = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for it to end, or to need a person")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(pattern=r"^[a-z]+_[0-9a-f]{1,40}$")]


def _not_a_number(text: str) -> str:
    if re.fullmatch(r"[-+\d.]*", text) and "-" not in text[1:]:  # Pydantic would read 2027 as seconds since 1970.
        raise ValueError("expected a date such as 2027-01-31, or an RFC 3339 time")
    return text


Moment = Annotated[datetime, BeforeValidator(_not_a_number)]


def seconds_of(moment: datetime | None) -> float | None:
    """A date, or a time with no zone, is in UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
