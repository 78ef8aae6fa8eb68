"""The entries of a run's journal. The journal is both what a worker replays and what the event stream shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from pydantic_core import from_json

from covey.text import dump


class Entry(NamedTuple):
    """A stored entry. `seq` counts from 1 within a run and is the event's id."""

    seq: int
    kind: str
    data: str
    at: float


class Note(NamedTuple):
    """An entry that is not stored yet."""

    kind: str
    data: str


@dataclass(frozen=True)
class Step:
    """An entry that the agent loop replays."""

    kind: ClassVar[str]

    def note(self) -> Note:
        return Note(self.kind, dump(vars(self)))


@dataclass(frozen=True)
class ModelReplied(Step):
    kind = "model.replied"
    turn: int
    model: str
    reply: dict[str, Any]
    """A pydantic-ai `ModelResponse` in its JSON form, kept whole so that signatures go back unchanged."""
    cost_usd: str | None


@dataclass(frozen=True)
class ModelFailed(Step):
    kind = "model.failed"
    model: str
    code: str
    message: str
    failed_at: float
    retry_at: float | None
    """None if asking this model again cannot help."""
    costly: bool
    """The provider billed it, or worked on it for long enough that it may have."""


@dataclass(frozen=True)
class ModelDeferred(Step):
    """The model's rate limit has no room for the call before this time."""

    kind = "model.deferred"
    model: str
    until: float


@dataclass(frozen=True)
class ToolStarted(Step):
    kind = "tool.started"
    call_id: str
    name: str


@dataclass(frozen=True)
class ToolParked(Step):
    """The call had no effect yet, and is made again once the run wakes."""

    kind = "tool.parked"
    call_id: str
    name: str


@dataclass(frozen=True)
class ToolFinished(Step):
    kind = "tool.finished"
    call_id: str
    name: str
    content: str
    is_error: bool = False
    truncated: bool = False
    """The whole output is kept apart, under the call's id."""
    images: Sequence[Sequence[str]] = ()
    """Pairs of a media type and base64 data."""


@dataclass(frozen=True)
class ServerFailed(Step):
    kind = "server.failed"
    server: str
    message: str
    failed_at: float
    retry_at: float | None


@dataclass(frozen=True)
class ServerSkipped(Step):
    """The run will not wait for this MCP server again."""

    kind = "server.skipped"
    server: str
    reason: str


@dataclass(frozen=True)
class BudgetExhausted(Step):
    """However many budgets and periods the run waits for before its next reply, it gives up at this time."""

    kind = "budget.exhausted"
    expires_at: float


@dataclass(frozen=True)
class AnswerRejected(Step):
    kind = "answer.rejected"
    feedback: str


@dataclass(frozen=True)
class RunRetried(Step):
    kind = "run.retried"


STEPS: dict[str, type[Step]] = {step.kind: step for step in Step.__subclasses__()}


def read_step(entry: Entry) -> Step:
    return STEPS[entry.kind](**from_json(entry.data))
