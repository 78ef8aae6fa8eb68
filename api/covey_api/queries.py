"""Query parameters that several routes take."""

from typing import Annotated

from fastapi import Query

from covey.moments import Moment as Moment
from covey.moments import seconds_of as seconds_of

WaitSeconds = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for it to end, or to need a person")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(pattern=r"^[a-z]+_[0-9a-f]{1,40}$")]
