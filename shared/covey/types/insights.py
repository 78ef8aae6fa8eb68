"""Summaries for people: what the dashboard shows beyond the objects themselves."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from covey.money import Usd
from covey.types import Budget, Model, Page, RunError, RunStatus, Wait


class Window(StrEnum):
    HOUR = "1h"
    DAY = "24h"
    MONTH = "30d"


class Period(Model):
    starts_at: datetime
    ended: dict[RunStatus, int] = Field(description="Runs by how they ended, subagents and batch rows included.")
    cost_usd: Usd
    cost_complete: bool


class QueueBacklog(Model):
    name: str
    queued: int
    oldest_at: datetime


class Overview(Model):
    step_s: int
    periods: list[Period] = Field(description="Oldest first. The last is under way.")
    running: int
    waiting: int
    queues: list[QueueBacklog] = Field(description="Runs that are ready for a worker.")
    held: int = Field(description="Runs that wait for their start time or their turn, and batch rows not yet begun.")


class Node(Model):
    id: str
    parent_id: str
    parent_call_id: str | None
    depth: int = Field(description="1 for a child of the run that was asked for.")
    agent: str
    status: RunStatus
    task: str = Field(description="The beginning of its input.")
    error: RunError | None
    cost_usd: Usd = Field(description="With its own subagents.")
    cost_complete: bool
    subagents: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Tree(Page[Node]):
    counts: dict[RunStatus, int] = Field(description="Of all pages, whichever status was asked for.")


class Cause(Model):
    code: str
    rows: int
    message: str = Field(description="That of one of the rows.")


class RowGroup(StrEnum):
    ACTIVE = "active"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    """Timed out or cancelled too, if it had begun."""


class InboxItem(Wait):
    """A wait on a person. It stands for all the runs that wait for the same connection or budget."""

    runs: int
    agent: str
    task: str
    batch_id: str | None
    created_at: datetime
    budget: Budget | None


class Halt(Model):
    """A batch or a schedule that paused itself, and stays so until a person resumes it."""

    kind: Literal["batch", "schedule"]
    id: str
    name: str | None
    reason: RunError


class Inbox(Page[InboxItem]):
    halts: list[Halt] = Field(description="Up to 100 of each kind, on every page.")
    total: int = Field(description="The items of all pages, and the halts.")


class SignInLink(Model):
    url: str = Field(repr=False)
    expires_at: datetime
