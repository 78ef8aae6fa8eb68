"""Query parameters that several routes take."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Query

WaitSeconds = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the run to settle")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(pattern=r"^[a-z]+_[0-9a-f]{1,40}$")]


def seconds_of(moment: datetime | None) -> float | None:
    """A date, or a time with no zone, is in UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
