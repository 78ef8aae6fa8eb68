"""Schedules, as the HTTP API and `covey.toml` give them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, StrictBool, field_validator, model_validator

from covey.cron import Cron, Zone
from covey.fields import Duration, Label
from covey.money import Cap
from covey.types import Body, Model, RunError, RunSettings

ScheduleName = Annotated[Label, Field(pattern=r"^[^/]*[^/.][^/]*$")]


class Overlap(StrEnum):
    SKIP = "skip"
    QUEUE = "queue"
    REPLACE = "replace"
    ALLOW = "allow"


class Trigger(StrEnum):
    CRON = "cron"
    MANUAL = "manual"
    CATCH_UP = "catch_up"
    BACKFILL = "backfill"

    @property
    def of_the_past(self) -> bool:
        """Such firings wait their turn, and are never skipped or replaced for an overlap."""
        return self in (Trigger.CATCH_UP, Trigger.BACKFILL)


class FiringStatus(StrEnum):
    QUEUED = "queued"
    SKIPPED = "skipped"
    STARTED = "started"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"


class ScheduleSpec(RunSettings):
    """`budget_usd` is for each firing."""

    input: str = Field(min_length=1, max_length=500_000)
    cron: Cron
    timezone: Zone = "UTC"
    overlap: Overlap = Overlap.SKIP
    catch_up: Literal["latest", "all", "none"] = "latest"
    max_backlog: Annotated[int, Field(strict=True, ge=1, le=1000)] = 10
    start_within: Duration | None = None
    jitter: Duration | None = None
    session: Literal["new", "continue"] = "new"
    project: Label | None = None
    monthly_budget_usd: Cap | None = None

    @field_validator("finish_by")
    @classmethod
    def _relative(cls, finish_by: float | datetime | None) -> float | None:
        if isinstance(finish_by, datetime):
            raise ValueError('a schedule takes how long each run has, such as "6h", and not a time')
        return finish_by

    @model_validator(mode="after")
    def _one_at_a_time(self) -> Self:
        if self.session == "continue" and self.overlap is Overlap.ALLOW:
            raise ValueError('a continuing session has one run at a time, so overlap cannot be "allow"')
        return self


class ScheduleRequest(ScheduleSpec):
    name: ScheduleName
    paused: StrictBool | None = Field(default=None, description="Left out, an existing schedule stays as it is.")


class Schedule(ScheduleSpec):
    model_config = {"extra": "ignore"}

    id: str
    name: str
    in_config: bool
    paused: bool
    pause_reason: RunError | None
    next_at: datetime | None
    failures: int = Field(description="In a row.")
    queued: int
    last_success_at: datetime | None
    session_id: str | None
    created_at: datetime


class Firing(Model):
    scheduled_at: datetime
    trigger: Trigger
    status: FiringStatus
    reason: RunError | None
    run_id: str | None


class Backfill(Body):
    since: AwareDatetime = Field(alias="from")
    until: AwareDatetime = Field(alias="to", description="Left out itself.")


class PreviewRequest(Body):
    cron: Cron
    timezone: Zone = "UTC"
    after: AwareDatetime | None = None
    count: Annotated[int, Field(strict=True, ge=1, le=1000)] = 5


class Times(Model):
    times: list[datetime]
