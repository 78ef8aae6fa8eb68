"""A batch's row while a transaction holds its lock, which comes after those of runs and budgets."""

from dataclasses import dataclass, fields
from enum import StrEnum

from covey.errors import not_found
from covey.store.locks import Locker
from covey.store.state import SPENDING, TRASH, RunState
from covey.store.tables import batches
from covey.store.transaction import Transaction


class Phase(StrEnum):
    LOADING = "loading"
    """Its rows are still being stored. No caller sees it."""
    RUNNING = "running"
    PAUSED = "paused"
    CANCELLED = "cancelled"


class ToDo(StrEnum):
    START = "start"
    CONTINUE = "continue"


@dataclass
class BatchState:
    id: str
    tenant: str
    content: str
    plan: str
    later_fingerprint: str | None = None
    asked_cap: int | None = None
    budget_id: str | None = None
    phase: str = Phase.LOADING
    pause_code: str | None = None
    pause_message: str | None = None
    finished_at: float | None = None
    size: int = 0
    total: int = 0
    width: int = 0
    next_row: int = 0
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    timed_out: int = 0
    cancelled: int = 0
    failures: int = 0
    outages: int = 0
    ended: int = 0
    row_seconds: float = 0
    old_mark: int = 0
    old_mark_at: float = 0
    new_mark: int = 0
    new_mark_at: float = 0
    cost: int = 0
    unknown_costs: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def done(self) -> int:
        return self.succeeded + self.failed + self.timed_out + self.cancelled

    @property
    def pending(self) -> int:
        return self.total - self.done - self.active

    def add(self, counter: str, amount: int) -> None:
        setattr(self, counter, getattr(self, counter) + amount)

    def restart_marks(self, now: float) -> None:
        """The pace until now says nothing about the pace from now on."""
        self.old_mark = self.new_mark = self.ended
        self.old_mark_at = self.new_mark_at = now


COLUMNS = [column.name for column in fields(BatchState)]

BATCHES = Locker(batches, BatchState)
PENDING = batches.c.total - sum(batches.c["succeeded", "failed", "timed_out", "cancelled"], batches.c.active)


async def lock_batch(tx: Transaction, batch_id: str) -> BatchState:
    """It may have been deleted since the caller saw it."""
    batch = await BATCHES.lock_one(tx, batch_id)
    if batch is None or batch.tenant == TRASH:
        raise not_found("batch", batch_id)
    return batch


def tally(tx: Transaction, run: RunState, sign: int) -> None:
    """Add an ended run's spending to its batch, or take it off. That of the others is summed when it is read."""
    if run.batch_id and run.final:
        tx.defer(_add_up, (run.batch_id, [sign * getattr(run, name) for name in SPENDING]))


async def _add_up(tx: Transaction, entries: list[tuple[str, list[int]]]) -> None:
    locked = await BATCHES.lock(tx, (batch_id for batch_id, _ in entries))
    for batch_id, amounts in entries:
        for name, amount in zip(SPENDING, amounts, strict=True):
            locked[batch_id].add(name, amount)
