"""What the HTTP API takes and returns."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Generic, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictBool

from covey.fields import Count, Duration, Label, Name
from covey.money import Usd

T = TypeVar("T")


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"

    @property
    def final(self) -> bool:
        return self not in (RunStatus.QUEUED, RunStatus.RUNNING, RunStatus.WAITING)


class Priority(StrEnum):
    HIGH = "high"
    NORMAL = "normal"
    LOW = "low"


class WaitKind(StrEnum):
    CHILDREN = "children"
    TIMER = "timer"


class CostGroup(StrEnum):
    TENANT = "tenant"
    USER = "user"
    AGENT = "agent"
    MODEL = "model"
    DAY = "day"


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class RunRequest(Model):
    model_config = ConfigDict(extra="forbid")

    input: str = Field(min_length=1)
    agent: Label = "default"
    model: Label | None = None
    user: Label | None = None
    timeout: Duration | None = None
    max_turns: Count | None = None
    priority: Priority = Priority.NORMAL
    queue: Name | None = None
    output_schema: dict[str, Any] | None = None
    stream: StrictBool = False
    start_at: AwareDatetime | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class RunError(Model):
    code: str
    message: str


class Usage(Model):
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class Wait(Model):
    id: str
    kind: WaitKind
    run_id: str
    expires_at: datetime | None = None


class Run(Model):
    id: str
    status: RunStatus
    agent: str
    tenant: str
    user: str | None
    parent_id: str | None
    parent_call_id: str | None
    input: str
    output: Any
    error: RunError | None
    waits: list[Wait]
    cost_usd: Usd
    own_cost_usd: Usd
    cost_complete: bool
    usage: Usage
    subagents: int
    priority: Priority
    queue: str
    metadata: dict[str, Any]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @property
    def settled(self) -> bool:
        """Nothing more will happen until someone acts."""
        return self.status.final

    @property
    def duration_s(self) -> float | None:
        if self.started_at is None or self.finished_at is None:
            return None
        return round((self.finished_at - self.started_at).total_seconds(), 3)


class ToolCall(Model):
    id: str
    name: str
    arguments: Any


class Message(Model):
    role: Literal["user", "assistant", "tool"]
    content: str | None
    thinking: str | None = None
    tool_calls: list[ToolCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    is_error: bool = False
    created_at: datetime


class Event(Model):
    id: int | None = Field(description="Counts from 1 within a run. Transient events have none.")
    type: str
    run_id: str
    data: dict[str, Any]
    created_at: datetime

    @property
    def ends_run(self) -> bool:
        return any(status.final and self.type == f"run.{status}" for status in RunStatus)


class Cost(Model):
    group: dict[CostGroup, str | None]
    cost_usd: Usd
    cost_complete: bool
    usage: Usage


class Agent(Model):
    name: str
    description: str | None
    model: str | None
    models: list[str]
    tools: list[str]
    subagents: list[str]
    queue: str


class Worker(Model):
    id: str
    name: str
    queues: list[str]
    concurrency: int
    running: int
    started_at: datetime


class Page(Model, Generic[T]):
    data: list[T]
    next_cursor: str | None = None
