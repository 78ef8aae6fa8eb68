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
    purpose: str = "turn"


@dataclass(frozen=True)
class ModelDeferred(Step):
    """The model's rate limit has no room for the call before this time."""

    kind = "model.deferred"
    model: str
    until: float


@dataclass(frozen=True)
class ModelBatched(Step):
    """The call waits for a provider's batch API."""

    kind = "model.batched"
    request_id: str
    model: str
    purpose: str


@dataclass(frozen=True)
class HistoryCompacted(Step):
    """From here on, the model sees the summary in the place of all but the last `kept` messages."""

    kind = "history.compacted"
    summary: str
    kept: int
    model: str
    cost_usd: str | None


@dataclass(frozen=True)
class GoalJudged(Step):
    kind = "goal.judged"
    verdict: str
    reason: str
    model: str
    cost_usd: str | None


@dataclass(frozen=True)
class HooksCalled(Step):
    """Those that come before this turn."""

    kind = "hooks.called"
    turn: int


@dataclass(frozen=True)
class ToolReviewed(Step):
    """The arguments that a call is to be made with, once hooks have had their say."""

    kind = "tool.reviewed"
    call_id: str
    name: str
    arguments: dict[str, Any]
    masked: bool
    """They hold a credential, which is not stored, so the hooks must give them again."""


@dataclass(frozen=True)
class WaitAnswered(Step):
    kind = "wait.answered"
    subject: str
    action: str
    reason: str | None
    value: Any = None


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
class ToolNoted(Step):
    """What a call needs to remember when it is made again after a park."""

    kind = "tool.noted"
    call_id: str
    state: Any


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
class AccountBound(Step):
    """The run uses this one of its user's accounts with a server."""

    kind = "account.bound"
    server: str
    account: str


@dataclass(frozen=True)
class BudgetExhausted(Step):
    """However many budgets and periods the run waits for before its next reply, it gives up at this time."""

    kind = "budget.exhausted"
    expires_at: float


@dataclass(frozen=True)
class AnswerRejected(Step):
    kind = "answer.rejected"
    feedback: str
    repair: bool = True
    """It broke the schema. Otherwise it fell short of the goal."""


@dataclass(frozen=True)
class StepStarted(Step):
    """The user's own code has asked for something durable."""

    kind = "step.started"
    key: str
    what: str
    name: str
    scope: str | None
    """Whose order it must be replayed in: the entry's, a tool call's or a hook's. None inside another step."""
    in_main_task: bool
    started_at: float


@dataclass(frozen=True)
class StepFinished(Step):
    kind = "step.finished"
    key: str
    what: str
    name: str
    value: Any = None
    error: dict[str, Any] | None = None
    cancelled: bool = False
    """By the code that asked for it."""
    call: str | None = None
    """For a tool: the provider's id of the call."""


@dataclass(frozen=True)
class EntryEnded(Step):
    kind = "entry.ended"
    answer: str | None
    raised_by: str | None = None
    """The step whose error the code did not handle."""


@dataclass(frozen=True)
class RunRetried(Step):
    kind = "run.retried"


@dataclass(frozen=True)
class RunRequeued(Step):
    kind = "run.requeued"
    reason: str


STEPS: dict[str, type[Step]] = {step.kind: step for step in Step.__subclasses__()}


def read_step(entry: Entry) -> Step:
    return STEPS[entry.kind](**from_json(entry.data))
