"""A batch's row while a transaction holds its lock, which comes after those of runs and budgets."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from enum import StrEnum

from sqlalchemy import select

from covey.store.sql import Query, among, update_by_key
from covey.store.state import SPENDING, RunState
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
    plan: str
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

_state = select(*(batches.c[name] for name in COLUMNS))
_LOCK = Query(_state.where(among(batches.c.id, "ids")).order_by(batches.c.id).with_for_update())
_SAVE = update_by_key(batches, COLUMNS[2:])


async def lock(tx: Transaction, ids: Iterable[str]) -> dict[str, BatchState]:
    """The transaction's batches, with these among them if they exist. What the caller changes is written back."""
    if missing := [batch_id for batch_id in set(ids) if batch_id not in tx.batches]:
        tx.batches |= {row[0]: BatchState(*row) for row in await tx.fetch(_LOCK, ids=missing)}
    tx.defer(_save, None)
    return tx.batches


async def _save(tx: Transaction, _: list[None]) -> None:
    for batch in tx.batches.values():
        tx.update(_SAVE, {**vars(batch), "key_id": batch.id})


def tally(tx: Transaction, run: RunState, sign: int) -> None:
    """Add an ended run's spending to its batch, or take it off. That of the others is summed when it is read."""
    if run.batch_id and run.final:
        tx.defer(_add_up, (run.batch_id, [sign * getattr(run, name) for name in SPENDING]))


async def _add_up(tx: Transaction, entries: list[tuple[str, list[int]]]) -> None:
    locked = await lock(tx, (batch_id for batch_id, _ in entries))
    for batch_id, amounts in entries:
        for name, amount in zip(SPENDING, amounts, strict=True):
            locked[batch_id].add(name, amount)
