"""Batches, as the HTTP API takes and returns them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field, StrictBool

from covey.fields import Count, Duration, Label
from covey.money import Cap, Usd
from covey.types import Body, Model, Priority, RunError, RunSettings, RunStatus, Usage, Wait

MAX_ROWS = 5_000_000

Width = Annotated[int, Field(strict=True, ge=1, le=10_000)]
RowCount = Annotated[int, Field(strict=True, ge=1, le=MAX_ROWS)]
TemplateText = Annotated[str, Field(min_length=1, max_length=500_000)]


class BatchStatus(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    PAUSED = "paused"
    COMPLETED = "completed"
    CANCELLED = "cancelled"


class BatchRequest(RunSettings):
    """`budget_usd` is for the whole batch, and `timeout` and `max_turns` are for each row."""

    inputs: list[Any] | None = Field(default=None, description="Strings, or objects with `id` and `input`.")
    template: TemplateText | None = None
    id_column: str | None = Field(default=None, max_length=255, description='Default: `id`, if present. "" for none.')
    sheet: Label | None = None
    encoding: Label | None = None
    guess_encoding: StrictBool = Field(default=True, description="With false, a guess is refused, and shown.")
    name: Label | None = None
    priority: Priority = Priority.LOW
    row_budget_usd: Cap | None = None
    max_concurrency: Width | None = None
    limit: RowCount | None = Field(default=None, description="Run only the first rows, as a sample.")
    reattach: StrictBool = Field(default=False, description="Continue the latest batch of these rows and settings.")


class BatchChange(Body):
    limit: RowCount | None = Field(default=None, description="A larger sample, or null for all rows.")
    max_concurrency: Width | None = None


class BatchRetry(Body):
    """Any field after `fresh` implies it."""

    ids: list[Label] | None = Field(default=None, min_length=1, max_length=100_000)
    fresh: StrictBool = False
    template: TemplateText | None = None
    agent: Label | None = None
    model: Label | None = None
    output_schema: dict[str, Any] | None = None
    timeout: Duration | None = None
    max_turns: Count | None = None
    row_budget_usd: Cap | None = None


class Projection(Model):
    """For all rows, from those of the sample that have ended."""

    cost_usd: Usd | None = Field(description="None if a cost in the sample is unknown.")
    live_usd: Usd | None = Field(description="With every call live.")
    economy_usd: Usd | None = Field(description="In economy mode. None if the model has no batch API.")
    duration_s: float = Field(description="At the sample's pace, and in its mode.")


class Batch(Model):
    id: str
    name: str | None
    status: BatchStatus
    pause_reason: RunError | None
    agent: str
    user: str | None
    template: str
    columns: list[str]
    rows: int
    total: int = Field(description="The rows that are to be run. Less than `rows` in a sample.")
    counts: dict[RunStatus, int]
    max_concurrency: int
    cost_usd: Usd
    cost_complete: bool
    budget_usd: Usd | None
    usage: Usage
    eta_s: float | None
    projection: Projection | None
    waits: list[Wait]
    metadata: dict[str, Any]
    created_at: datetime
    finished_at: datetime | None
    guesses: list[str] = Field(default_factory=list, description="In the answer to a submission: how it was decoded.")

    @property
    def done(self) -> int:
        return sum(count for status, count in self.counts.items() if status.final)

    @property
    def settled(self) -> bool:
        """It has ended, or needs a person to go on."""
        return self.status is not BatchStatus.RUNNING


class BatchResult(Model):
    index: int
    id: str
    run_id: str | None = Field(description="None until the row starts.")
    status: RunStatus
    output: Any
    error: RunError | None
    cost_usd: Usd = Field(description="Of all its tries.")
    cost_complete: bool
    previous_output: Any = Field(description="Its last answer, while a later try has none.")
    row: dict[str, str]
