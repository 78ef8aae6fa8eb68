"""What the HTTP API takes and returns."""

from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from typing import Any, Generic, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictBool

from covey.fields import Count, Duration, Goal, Label, Name
from covey.money import Cap, Usd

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


class OnBusy(StrEnum):
    ENQUEUE = "enqueue"
    REJECT = "reject"
    INTERRUPT = "interrupt"


class WaitKind(StrEnum):
    CHILDREN = "children"
    TIMER = "timer"
    RATE_LIMIT = "rate_limit"
    PAUSE = "pause"
    RESERVATIONS = "reservations"
    CONNECTION = "connection"
    BUDGET = "budget"
    APPROVAL = "approval"
    INPUT = "input"
    PROVIDER_BATCH = "provider_batch"

    @property
    def on_person(self) -> bool:
        return self in (WaitKind.CONNECTION, WaitKind.BUDGET, WaitKind.APPROVAL, WaitKind.INPUT)


class CostGroup(StrEnum):
    TENANT = "tenant"
    USER = "user"
    AGENT = "agent"
    MODEL = "model"
    BATCH = "batch"
    SCHEDULE = "schedule"
    DAY = "day"


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Body(Model):
    model_config = ConfigDict(extra="forbid")


class RunSettings(Body):
    """What runs, batches and schedules may all ask for."""

    agent: Label = "default"
    model: Label | None = None
    user: Label | None = None
    timeout: Duration | None = None
    max_turns: Count | None = None
    budget_usd: Cap | None = None
    priority: Priority = Priority.NORMAL
    queue: Name | None = None
    output_schema: dict[str, Any] | None = None
    goal: Goal | None = None
    economy: StrictBool | None = None
    finish_by: Duration | AwareDatetime | None = Field(default=None, description="A time, or how long from the start.")
    accounts: dict[Label, Name] = Field(default_factory=dict, max_length=100, description="By MCP server.")
    files: list[Label] = Field(default_factory=list, max_length=100)
    metadata: dict[str, Any] = Field(default_factory=dict)


class RunRequest(RunSettings):
    input: str = Field(min_length=1)
    session_id: Label | None = None
    on_busy: OnBusy | None = None
    stream: StrictBool = False
    start_at: AwareDatetime | None = None


class FileRequest(Body):
    user: Label | None = None


class File(Model):
    id: str
    name: str
    user: str | None
    media_type: str
    size: int
    pages: int
    created_at: datetime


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
    user: str | None = None
    server: str | None = None
    account: str | None = Field(default=None, description="If the run is bound to one.")
    purpose: str | None = Field(default=None, description="Why the model asks for the connection, in its own words.")
    scopes: list[str] = Field(default_factory=list)
    url: str | None = Field(default=None, repr=False)
    budget_id: str | None = None
    needed_usd: Usd | None = None
    call_id: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    question: str | None = None
    answer_schema: dict[str, Any] | None = None


class TopUp(Body):
    budget_usd: Cap


class Budget(Model):
    id: str
    name: str | None
    user: str | None
    budget_usd: Usd
    used_usd: Usd = Field(description="Spent, plus the upper bound of each call whose cost is not known.")
    starts_at: datetime | None
    ends_at: datetime | None


class Resolution(Body):
    action: Literal["approve", "deny", "skip", "answer"]
    value: Any = None
    reason: str | None = Field(default=None, max_length=2000)


class Run(Model):
    id: str
    status: RunStatus
    agent: str
    tenant: str
    user: str | None
    root_id: str
    parent_id: str | None
    parent_call_id: str | None
    batch_id: str | None
    session_id: str | None
    schedule_id: str | None
    scheduled_at: datetime | None
    input: str
    files: list[str]
    output: Any
    error: RunError | None
    waits: list[Wait]
    cost_usd: Usd
    own_cost_usd: Usd
    budget_usd: Usd | None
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
        """It has ended, or it or a subagent waits on a person."""
        return self.status.final or any(wait.kind.on_person for wait in self.waits)

    @property
    def job_id(self) -> str:
        """The batch, session or tree that it belongs to."""
        return self.batch_id or self.session_id or self.root_id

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
    run_id: str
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
    list_usd: Usd = Field(description="What it would have cost with no batch API and no prompt cache.")
    saved_by_batching_usd: Usd
    saved_by_caching_usd: Usd = Field(description="Reads less the surcharge on writes, so it can be negative.")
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

    @classmethod
    def of(cls, found: list[T], limit: int, cursor: Callable[[Any], str] = lambda item: item.id) -> "Page[T]":
        """`found` has one item more than `limit` if there is a next page."""
        return Page(data=found[:limit], next_cursor=cursor(found[limit - 1]) if len(found) > limit else None)
