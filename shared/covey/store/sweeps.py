"""Housekeeping's operations. Each finds a bounded batch, then checks every run again under its lock, so that any
number of workers can sweep side by side. Each returns True if there may be more."""

import time
from collections.abc import Awaitable, Callable, Sequence

from sqlalchemy import bindparam, select, update

from covey import metrics
from covey.journal import RunRequeued
from covey.store import endings, waits
from covey.store.database import Record
from covey.store.moves import enqueue
from covey.store.sql import DatabaseTime, Query, among
from covey.store.state import RunState
from covey.store.store import Store
from covey.store.tables import runs, workers
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction
from covey.types import RunError, RunStatus, WaitKind

BATCH = 500
MAX_CRASHES = 5

_run = select(runs.c.id, runs.c.parent_id, runs.c.epoch)
_expired = select(workers.c.id).where(workers.c.expires_at <= DatabaseTime(), workers.c.id != bindparam("me"))

_ORPHANED = Query(_run.where(runs.c.owner.in_(_expired)).limit(BATCH))
_OVERDUE = Query(
    _run.where(runs.c.deadline <= bindparam("now"), runs.c.finished_at.is_(None)).order_by(runs.c.deadline).limit(BATCH)
)
_is_due = (wait_rows.c.due_at <= bindparam("now"), waits.OPEN)
_STILL_DUE = Query(select(wait_rows).where(*_is_due, among(wait_rows.c.id, "ids")))
_DUE = Query(select(wait_rows.c.id, wait_rows.c.run_id).where(*_is_due).order_by(wait_rows.c.due_at).limit(BATCH))
_OWNED = Query(select(runs.c.id, runs.c.epoch).where(runs.c.owner == bindparam("me")))
_EXPIRE_OTHERS = Query(update(workers).where(workers.c.id != bindparam("me")).values(expires_at=DatabaseTime() - 1.0))


async def recover_orphans(store: Store, me: str) -> bool:
    """Queue the runs of workers whose lease has ended."""

    async def recover(tx: Transaction, run: RunState, found: Record) -> None:
        if not run.owned_in(found["epoch"]):
            return
        tx.effects.fenced[run.id] = run.epoch
        run.crashes += 1
        metrics.RECOVERIES.add("worker_lost")
        if run.crashes >= MAX_CRASHES:
            message = f"Its worker died {run.crashes} times before it got through one turn, also when it ran apart."
            await endings.end(tx, run, RunStatus.FAILED, RunError(code="worker_crashed", message=message))
        else:
            tx.append(run, RunRequeued("worker_lost").note())
            enqueue(tx, run)

    return await _each(store, await store.fetch(_ORPHANED, me=me), recover)


async def expire_other_workers(store: Store, me: str) -> None:
    """For the holder of an embedded data folder's lock, who knows that every other worker is dead."""
    await store.write(lambda tx: tx.fetch(_EXPIRE_OTHERS, me=me))


async def end_overdue_runs(store: Store) -> bool:
    async def time_out(tx: Transaction, run: RunState, _: Record) -> None:
        if not run.final and run.overdue(tx.now):
            await endings.time_out(tx, run)

    return await _each(store, await store.fetch(_OVERDUE, now=time.time()), time_out)


async def fire_due_waits(store: Store) -> bool:
    """Wake the runs whose timers are due, and fail those that have waited too long for a person."""
    found = await store.fetch(_DUE, now=time.time())

    async def apply(tx: Transaction) -> None:
        for wait in await tx.fetch(_STILL_DUE, now=tx.now, ids=[row["id"] for row in found]):
            run = await tx.existing(wait["run_id"])
            if run.final:  # An earlier wait of this batch has ended it, and closed this one.
                continue
            if WaitKind(wait["kind"]).on_person:
                waits.close(tx, run, wait, waits.Outcome.EXPIRED)
                message = f"Nobody answered its {wait['kind']} wait in time (wait_timeout)."
                await endings.end(tx, run, RunStatus.FAILED, RunError(code="wait_expired", message=message))
            else:
                waits.resolve(tx, run, wait)

    if found:
        await store.write(apply, [row["run_id"] for row in found])
    return len(found) == BATCH


async def owned_epochs(store: Store, me: str) -> dict[str, int]:
    return {row[0]: row[1] for row in await store.fetch(_OWNED, me=me)}


async def _each(
    store: Store, found: Sequence[Record], act: Callable[[Transaction, RunState, Record], Awaitable[None]]
) -> bool:
    async def apply(tx: Transaction) -> None:
        for row in found:
            if run := await tx.run(row["id"]):
                await act(tx, run, row)

    if found:
        await store.write(apply, [row[column] for row in found for column in ("id", "parent_id")])
    return len(found) == BATCH
