"""A retry of many runs, as the HTTP API takes and returns it."""

from pydantic import Field, StrictBool

from covey.fields import Label, Name
from covey.moments import Past
from covey.types import Body, Model, RunError


class RetryRequest(Body):
    since: Past = Field(description="Runs that ended from this date or time on, or within a time such as `2h`.")
    until: Past | None = None
    error_codes: list[Name] = Field(
        default_factory=list, max_length=100, description="Default: all runs that failed or timed out."
    )
    agent: Label | None = None
    user: Label | None = None
    dry_run: StrictBool = Field(default=False, description="List the runs that match, and retry none.")
    cursor: Name | None = None


class Skipped(Model):
    run_id: str
    reason: RunError


class Retries(Model):
    retried: list[str]
    skipped: list[Skipped]
    next_cursor: str | None = Field(description="Send it as `cursor` to go on.")
