"""Keeps a batch's window full, and pauses a batch that fails for a cause that no row is to blame for."""

from typing import NamedTuple

from pydantic_core import from_json
from sqlalchemy import Integer, bindparam, select

from covey.store import submissions
from covey.store.batches.plans import read_plan
from covey.store.batches.state import BATCHES, BatchState, Phase, ToDo
from covey.store.moves import enqueue, revive
from covey.store.outbox import raise_event
from covey.store.sql import Query, update_by_key
from covey.store.state import Place, RunState
from covey.store.tables import batch_rows, batches
from covey.store.transaction import Transaction
from covey.types import RunError, RunStatus

OUTAGES = frozenset(
    {"model_auth", "quota_exceeded", "model_not_found", "model_unavailable", "rate_limited", "unpriced_model"}
    | {"config_error", "server_unavailable", "connection_required", "wait_expired"}
)
"""Errors that the next row would meet too."""
_OUTAGES_IN_A_ROW = 5
# Failures tend to end sooner than successes, so a few windows' worth in a row may only mean many bad rows.
_FAILURES_IN_A_ROW, _WINDOWS_IN_A_ROW = 50, 3


class _Ending(NamedTuple):
    batch_id: str
    status: str
    error: RunError | None
    seconds: float
    first_try: bool


_PHASE = Query(select(batches.c.phase).where(batches.c.id == bindparam("batch")))
_NEXT = Query(
    select(batch_rows)
    .where(batch_rows.c.batch_id == bindparam("batch"), batch_rows.c.to_do.is_not(None))
    .where(batch_rows.c.position >= bindparam("next_row"), batch_rows.c.position < bindparam("total"))
    .order_by(batch_rows.c.position)
    .limit(bindparam("count", type_=Integer))
)
_STARTED = update_by_key(batch_rows, ["run_id", "plan", "to_do"])


async def phase_of(tx: Transaction, batch_id: str | None) -> str:
    """With no lock. A row that parks just as its batch resumes is woken by housekeeping."""
    [(phase,)] = await tx.fetch_once(_PHASE, batch=batch_id)
    return str(phase)


def row_ended(tx: Transaction, run: RunState, error: RunError | None) -> None:
    seconds = tx.now - (run.started_at or tx.now)
    tx.defer(_count, _Ending(str(run.batch_id), run.status, error, seconds, not run.retries))


async def _count(tx: Transaction, endings: list[_Ending]) -> None:
    locked = await BATCHES.lock(tx, ids := {ending.batch_id for ending in endings})
    for ending in endings:
        batch = locked[ending.batch_id]
        batch.active -= 1
        batch.add(ending.status, 1)
        if ending.status == RunStatus.CANCELLED:
            continue
        batch.ended += 1
        batch.row_seconds += ending.seconds * (ending.error is None)
        if batch.ended - batch.new_mark >= max(200, 2 * batch.width):
            batch.old_mark, batch.old_mark_at = batch.new_mark, batch.new_mark_at
            batch.new_mark, batch.new_mark_at = batch.ended, tx.now
        if _pauses_for_trouble(batch, ending):
            await _report(tx, batch, "paused")
    for batch_id in ids:
        await advance(tx, locked[batch_id])


def _pauses_for_trouble(batch: BatchState, ending: _Ending) -> bool:
    if ending.error is None:
        batch.failures = batch.outages = 0
        return False
    batch.failures += 1
    # Rows that a resume has retried do not count, or five that a provider forbids would pause the batch for ever.
    batch.outages += ending.error.code in OUTAGES and ending.first_try
    outage = batch.outages >= _OUTAGES_IN_A_ROW and ending.error.code in OUTAGES
    hopeless = batch.failures >= max(_FAILURES_IN_A_ROW, _WINDOWS_IN_A_ROW * batch.width)
    if pauses := batch.phase == Phase.RUNNING and (outage or hopeless):
        batch.phase, batch.pause_code = Phase.PAUSED, ending.error.code
        batch.pause_message = f"{batch.failures} rows failed with no success between. The last: {ending.error.message}"
    return pauses


async def _report(tx: Transaction, batch: BatchState, event: str) -> None:
    user = (await read_plan(tx.fetch, batch.plan)).asked.user
    reason = batch.pause_code and {"code": batch.pause_code, "message": batch.pause_message}
    raise_event(tx, batch.tenant, user, f"batch.{event}", {"batch_id": batch.id, "reason": reason})


async def advance(tx: Transaction, batch: BatchState) -> None:
    """Start rows until the window is full, or note that the batch has ended."""
    if batch.phase == Phase.RUNNING and (free := min(batch.width - batch.active, batch.pending)) > 0:
        await _start_rows(tx, batch, free)
    drained = not batch.active and (batch.phase == Phase.CANCELLED or not batch.pending)
    if drained and batch.phase == Phase.PAUSED and batch.pause_code not in OUTAGES:
        batch.phase, batch.pause_code, batch.pause_message = Phase.RUNNING, None, None  # Nothing is left to resume.
    if not drained or batch.phase == Phase.PAUSED:
        batch.finished_at = None
    elif batch.finished_at is None:
        batch.finished_at = tx.now
        await _report(tx, batch, "cancelled" if batch.phase == Phase.CANCELLED else "completed")
    if drained or batch.phase != Phase.RUNNING:
        tx.effects.settled.append(batch.id)


async def _start_rows(tx: Transaction, batch: BatchState, count: int) -> None:
    plan = await read_plan(tx.fetch, batch.plan)
    rows = await tx.fetch(_NEXT, batch=batch.id, next_row=batch.next_row, total=batch.total, count=count)
    await tx.lock(row["run_id"] for row in rows if row["to_do"] == ToDo.CONTINUE)
    for row in rows:
        used = row["plan"] if row["to_do"] == ToDo.CONTINUE else batch.plan
        if row["to_do"] == ToDo.CONTINUE:
            revive(tx, run := await tx.existing(row["run_id"]), deadline=None)
        else:
            new = plan.run_for(batch.tenant, from_json(row["cells"]), row["file_id"])
            run = submissions.create(tx, new, place=Place(batch.id, row["position"]))
        enqueue(tx, run)
        tx.update(
            _STARTED,
            {"key_batch_id": batch.id, "key_position": row["position"], "run_id": run.id, "plan": used, "to_do": None},
        )
        batch.next_row = row["position"] + 1
        batch.active += 1
