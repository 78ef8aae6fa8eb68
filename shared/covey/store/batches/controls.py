"""What a person does to a batch as a whole. Each takes the id of one that the caller may see."""

import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import bindparam, exists, or_, select

from covey.errors import ApiError
from covey.store import budget_waits, budgets, endings, topups, waits
from covey.store.batches import intake, marks, plans, window
from covey.store.batches.state import BatchState, Phase, lock_batch
from covey.store.sql import Query, word
from covey.store.store import Store
from covey.store.tables import batch_rows, batches, ledger, runs
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction, locking
from covey.store.wakes import wake_found
from covey.types import RunStatus, WaitKind

_CHUNK = 500
_ABANDONED_AFTER = 600

_in_window = (runs.c.batch_id == bindparam("batch"), runs.c.finished_at.is_(None))
_paused = (waits.OPEN, wait_rows.c.kind == word(WaitKind.PAUSE))

_UNFINISHED = locking(*_in_window)
_SOME_ROWS = Query(select(runs.c.id).where(*_in_window, runs.c.parent_id.is_(None)).limit(_CHUNK))
_HELD_BACK = Query(
    select(wait_rows.c.id, wait_rows.c.run_id)
    .where(*_paused, wait_rows.c.subject == bindparam("batch"))
    .where(exists().where(batches.c.id == bindparam("batch"), batches.c.phase == word(Phase.RUNNING)))
    .limit(_CHUNK)
)
_TO_REDO = Query(
    select(batch_rows.c.position)
    .where(
        batch_rows.c.batch_id == bindparam("batch"), batch_rows.c.to_do.is_not(None), batch_rows.c.run_id.is_not(None)
    )
    .where(exists().where(batches.c.id == bindparam("batch"), batches.c.phase == word(Phase.CANCELLED)))
    .limit(_CHUNK)
)
_SPENT = Query(
    select(budgets.COUNTED).where(ledger.c.run_id.in_(select(runs.c.id).where(runs.c.batch_id == bindparam("batch"))))
)
_UNTENDED = Query(
    select(batches.c.id, batches.c.phase).where(
        batches.c.finished_at.is_(None),
        or_(
            batches.c.phase == word(Phase.CANCELLED),
            (batches.c.phase == word(Phase.LOADING)) & (batches.c.new_mark_at < bindparam("stale")),
            (batches.c.phase == word(Phase.RUNNING)) & exists().where(*_paused, wait_rows.c.subject == batches.c.id),
        ),
    )
)


async def change(store: Store, batch_id: str, alter: Callable[[BatchState], None]) -> None:
    async def apply(tx: Transaction) -> None:
        alter(batch := await lock_batch(tx, batch_id))
        batch.restart_marks(tx.now)
        await window.advance(tx, batch)

    await store.write(apply)


def refuse_if_cancelled(batch: BatchState) -> None:
    if batch.phase == Phase.CANCELLED:
        raise ApiError(409, "batch_cancelled", f"{batch.id} was cancelled. Retry it to run the rows that are left.")


async def pause(store: Store, batch_id: str) -> None:
    def alter(batch: BatchState) -> None:
        refuse_if_cancelled(batch)
        batch.phase = Phase.PAUSED

    await change(store, batch_id, alter)


async def unpause(store: Store, batch_id: str) -> None:
    def alter(batch: BatchState) -> None:
        refuse_if_cancelled(batch)
        batch.phase, batch.pause_code, batch.pause_message = Phase.RUNNING, None, None
        batch.failures = batch.outages = 0

    await change(store, batch_id, alter)
    await _wake_held_back(store, batch_id)


async def resize(store: Store, batch_id: str, *, limit: int | None, width: int | None) -> None:
    """A sample only grows."""

    def alter(batch: BatchState) -> None:
        refuse_if_cancelled(batch)
        batch.total, batch.width = max(batch.total, min(batch.size, limit or 0)), width or batch.width

    await change(store, batch_id, alter)


async def resubmit(store: Store, batch_id: str, plan: plans.Plan, cap: int | None) -> None:
    """The same rows and prompts were asked for again. The limits of this request hold for rows that start from now."""

    async def apply(tx: Transaction) -> None:
        batch = await lock_batch(tx, batch_id)
        old = await plans.read_plan(tx.fetch, batch.plan)
        kept: dict[str, Any] = {"output_fields": old.output_fields}
        if old.asked.finish_by == plan.asked.finish_by and batch.finished_at is None:  # "In 8h" does not start over.
            kept["finish_by"] = old.finish_by
        batch.plan = plans.keep(tx, plans.Plan(**(dict(plan) | kept)), batch_id)
        batch.width = plan.width if batch.width == old.width else batch.width
        batch.asked_cap = cap or batch.asked_cap

    await store.write(apply)


async def cancel(store: Store, batch_id: str) -> None:
    """A batch that has completed stays as it is, and a row that was to be redone keeps what it had."""

    def alter(batch: BatchState) -> None:
        if batch.finished_at is None:
            batch.phase, batch.pause_code, batch.pause_message = Phase.CANCELLED, None, None

    await change(store, batch_id, alter)
    await _cancel_window(store, batch_id)
    while positions := [row[0] for row in await store.fetch(_TO_REDO, batch=batch_id)]:
        await marks.mark(store, batch_id, positions, lambda row: row["to_do"] is not None, None)


async def set_cap(store: Store, tenant: str, batch_id: str, cap: int) -> None:
    """A batch that has no budget gets one, which counts what it has spent."""

    async def apply(tx: Transaction) -> None:
        unfinished = await tx.lock_matching(_UNFINISHED, batch=batch_id)
        batch = await lock_batch(tx, batch_id)
        if batch.budget_id is None:
            if any(run.status == RunStatus.RUNNING for run in unfinished):
                advice = "Pause it, and set one when its rows in flight have ended."
                raise ApiError(409, "no_budget", f"{batch_id} is running without a budget. {advice}")
            [(spent,)] = await tx.fetch(_SPENT, batch=batch_id)
            budgets.create(tx, budgets.id_for(batch_id), tenant, cap, int(spent or 0))
            batch.budget_id = budgets.id_for(batch_id)

    try:
        await topups.set_cap(store, tenant, budgets.id_for(batch_id), cap)
    except ApiError:
        await store.write(apply)
    await change(store, batch_id, lambda _: None)
    await budget_waits.wake_for_budget(store, budgets.id_for(batch_id), {})


async def tend(store: Store) -> None:
    """Finish what a process began and did not live to finish."""
    for batch_id, phase in await store.fetch(_UNTENDED, stale=time.time() - _ABANDONED_AFTER):
        finish = {Phase.CANCELLED: _cancel_window, Phase.LOADING: intake.discard, Phase.RUNNING: _wake_held_back}
        await finish[phase](store, batch_id)


async def _wake_held_back(store: Store, batch_id: str) -> None:
    while found := await store.fetch(_HELD_BACK, batch=batch_id):
        await wake_found(store, found)


async def _cancel_window(store: Store, batch_id: str) -> None:
    async def apply(tx: Transaction) -> bool:
        if await window.phase_of(tx, batch_id) != Phase.CANCELLED:
            return False
        for run_id in ids:
            await endings.cancel(tx, await tx.existing(run_id), "Its batch was cancelled.")
        return True

    while ids := [row[0] for row in await store.fetch(_SOME_ROWS, batch=batch_id)]:
        if not await store.write(apply, ids):
            break
