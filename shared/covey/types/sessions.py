"""Sessions, as the HTTP API takes and returns them."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field, StrictBool

from covey.fields import Goal, Label
from covey.types import Body, Model, OnBusy


class Source(StrEnum):
    MANUAL = "manual"
    CRON = "cron"
    BATCH = "batch"
    EXT = "ext"


class SessionChange(Body):
    """`agent`, `model`, `goal` and `on_busy` are the defaults of its runs."""

    agent: Label = "default"
    model: Label | None = None
    goal: Goal | None = None
    on_busy: OnBusy = OnBusy.ENQUEUE
    project: Label | None = None
    pinned: StrictBool = False
    metadata: dict[str, Any] = Field(default_factory=dict)


class SessionRequest(SessionChange):
    user: Label | None = None
    source: Literal["manual", "ext"] = "manual"
    from_run: Label | None = Field(default=None, description="Begin with the conversation up to this run's end.")


class Session(Model):
    id: str
    source: Source
    user: str | None
    project: str | None
    pinned: bool
    agent: str = "default"
    model: str | None = None
    goal: str | None = None
    on_busy: OnBusy = OnBusy.ENQUEUE
    metadata: dict[str, Any] = Field(default_factory=dict)
    from_run: str | None = None
    schedule_id: str | None = None
    turns: int = Field(description="The messages that it has been sent, inherited ones included.")
    active_run_id: str | None
    created_at: datetime
    updated_at: datetime
