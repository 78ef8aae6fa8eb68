"""A run's row while a transaction holds its lock."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from covey.types import RunStatus

HELD = "held"
"""Stored status of a run that waits for its `start_at` or for a place in its group's window. Callers see `queued`."""

TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
SPENDING = ("cost", "unknown_costs", "model_calls", *TOKENS)
TRASH = ""
"""The tenant of whatever has been deleted and is not gone yet."""


class Place(NamedTuple):
    """What a run is a part of."""

    batch_id: str | None = None
    batch_row: int | None = None
    session_id: str | None = None
    schedule_id: str | None = None
    session_position: int | None = None
    scheduled_at: float | None = None


@dataclass(slots=True)
class RunState:
    id: str
    tenant: str
    user_id: str | None
    agent: str
    queue: str
    priority: str
    timeout: float | None
    path: str
    parent_id: str | None
    group_id: str | None
    budgets: str | None
    batch_id: str | None
    batch_row: int | None
    session_id: str | None
    schedule_id: str | None
    session_position: int | None
    scheduled_at: float | None

    # Operations assign to the fields from here on, and the transaction writes back what changed.
    status: str = HELD
    epoch: int = 0
    owner: str | None = None
    seq: int = 0
    queued_at: float | None = None
    published_at: float | None = None
    lane: str | None = None
    started_at: float | None = None
    finished_at: float | None = None
    deadline: float | None = None
    time_left: float | None = None
    crashes: int = 0
    retries: int = 0
    open_waits: int = 0
    children: int = 0
    tree_size: int = 0
    cost: int = 0
    model_calls: int = 0
    open_calls: int = 0
    unknown_costs: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    stored: tuple[Any, ...] = field(default=(), repr=False)

    @property
    def final(self) -> bool:
        return self.finished_at is not None

    @property
    def root_id(self) -> str:
        return root_of(self.path)

    @property
    def is_row(self) -> bool:
        return self.batch_id is not None and self.parent_id is None

    @property
    def job_id(self) -> str:
        return self.batch_id or self.session_id or self.root_id

    @property
    def place_of_children(self) -> Place:
        return Place(self.batch_id, self.batch_row, self.session_id, self.schedule_id)

    def owned_in(self, epoch: int) -> bool:
        return self.status == RunStatus.RUNNING and self.epoch == epoch

    def overdue(self, now: float) -> bool:
        return self.deadline is not None and self.deadline <= now


COLUMNS = [column.name for column in fields(RunState)][:-1]
MUTABLE = COLUMNS[COLUMNS.index("status") :]


def root_of(path: str) -> str:
    return path.partition("/")[0]


def public_status(stored: str) -> RunStatus:
    return RunStatus.QUEUED if stored == HELD else RunStatus(stored)


def earliest(*times: float | None) -> float | None:
    return min((time for time in times if time is not None), default=None)
