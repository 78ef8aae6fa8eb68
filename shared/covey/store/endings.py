"""How runs end, and how an ended run is taken up again."""

from collections.abc import Sequence

from sqlalchemy import bindparam

from covey import metrics
from covey.errors import ApiError, not_found
from covey.store import groups, waits
from covey.store.batches import window
from covey.store.batches.state import tally
from covey.store.database import Record
from covey.store.moves import RESULT, enqueue, leave, revive
from covey.store.outbox import raise_event
from covey.store.schedules.state import firing_ended
from covey.store.sessions import line
from covey.store.sql import below
from covey.store.state import HELD, RunState
from covey.store.store import Store
from covey.store.tables import runs
from covey.store.transaction import Transaction, locking
from covey.text import dump
from covey.types import RunError, RunStatus

_UNFINISHED_BELOW = locking(
    below(runs.c.path, bindparam("path", type_=runs.c.path.type)),
    runs.c.parent_id.is_not(None),
    runs.c.finished_at.is_(None),
)


async def end(
    tx: Transaction, run: RunState, status: RunStatus, error: RunError | None = None, output: str | None = None
) -> None:
    """Bring an unfinished run to a final state, and its unfinished descendants with it."""
    await _end_one(tx, run, status, error, await waits.open_of(tx, run), output)
    # Look again after each round: a descendant may have committed children while we waited for its lock.
    while run.children and (descendants := await tx.lock_matching(_UNFINISHED_BELOW, path=run.path)):
        open_waits = await waits.open_below(tx, run)
        for descendant in descendants:
            if status is RunStatus.TIMED_OUT:
                await _end_one(tx, descendant, status, _timeout_error(descendant), open_waits[descendant.id])
            else:
                reason = RunError(code="cancelled", message=f"Stopped because {run.id} ended as {status}.")
                await _end_one(tx, descendant, RunStatus.CANCELLED, reason, open_waits[descendant.id])


async def time_out(tx: Transaction, run: RunState) -> None:
    await end(tx, run, RunStatus.TIMED_OUT, _timeout_error(run))


def _timeout_error(run: RunState) -> RunError:
    if run.started_at is None:
        return RunError(code="not_started", message="The deadline passed before this run could start.")
    return RunError(code="timeout", message="The run did not finish before its deadline.")


async def _end_one(
    tx: Transaction,
    run: RunState,
    status: RunStatus,
    error: RunError | None,
    open_waits: Sequence[Record],
    output: str | None = None,
) -> None:
    if run.status == RunStatus.RUNNING and status in (RunStatus.CANCELLED, RunStatus.TIMED_OUT):
        tx.effects.fenced[run.id] = run.epoch
    had_place = run.status != HELD
    leave(tx, run, status)
    run.finished_at = tx.now
    tx.update(RESULT, {"key_id": run.id, "output": output, "error": error and dump(error)})
    for wait in open_waits:
        waits.close(tx, run, wait, waits.Outcome.DROPPED)
    tx.announce(run, f"run.{status}", error=error)
    metrics.RUNS_ENDED.add(status, error.code if error else "")
    tx.effects.settled.append(run.id)
    tally(tx, run, +1)
    if run.is_row:
        window.row_ended(tx, run, error)
    elif run.parent_id is None:
        facts = {"run_id": run.id, "agent": run.agent, "session_id": run.session_id, "schedule_id": run.schedule_id}
        raise_event(tx, run.tenant, run.user_id, f"run.{status}", {**facts, "status": status, "error": error})
    if run.session_position is not None:
        line.move_up(tx, str(run.session_id))
    if run.scheduled_at is not None:
        firing_ended(tx, run, error)
    if run.group_id:
        groups.member_finished(tx, run.group_id, had_place=had_place)
    if run.parent_id and not (parent := await tx.existing(run.parent_id)).final:
        tx.announce(parent, "subagent.finished", run_id=run.id, call_id=run.group_id, status=status)


async def cancel_run(store: Store, tenant: str, run_id: str, parent_id: str | None) -> None:
    """Cancel a run and its descendants. A run that has already ended stays as it is."""

    async def apply(tx: Transaction) -> None:
        run = await _of_tenant(tx, tenant, run_id)
        await cancel(tx, run)

    await store.write(apply, [parent_id, run_id])


async def cancel(tx: Transaction, run: RunState, why: str = "Cancelled by request.", code: str = "cancelled") -> None:
    if not run.final:
        await end(tx, run, RunStatus.CANCELLED, RunError(code=code, message=why))


async def retry_run(store: Store, tenant: str, run_id: str) -> None:
    """Continue a root run that ended without an answer, from its last step."""

    async def apply(tx: Transaction) -> None:
        run = await _of_tenant(tx, tenant, run_id)
        if run.parent_id:
            raise ApiError(409, "not_retryable", f"{run_id} is a subagent. Retry its root, {run.root_id}.")
        if run.batch_id:
            raise ApiError(409, "not_retryable", f"{run_id} is a row of {run.batch_id}. Retry it through the batch.")
        if not run.final or run.status == RunStatus.SUCCEEDED:
            raise ApiError(409, "not_retryable", f"Only a failed, timed-out or cancelled run can be retried: {run_id}.")
        session = await line.SESSIONS.lock_one(tx, run.session_id) if run.session_id else None
        if session and session.tenant != tenant:
            raise not_found("run", run_id)
        if session and session.turns - 1 != run.session_position:
            raise ApiError(409, "not_retryable", f"The session has gone on since {run_id}. Send the message again.")
        await tx.shares.accept(tx.fetch, tenant)
        revive(tx, run, deadline=None)
        if session:
            line.move_up(tx, session.id)
        else:
            enqueue(tx, run)

    await store.write(apply, [run_id])


async def _of_tenant(tx: Transaction, tenant: str, run_id: str) -> RunState:
    run = await tx.run(run_id)
    if run is None or run.tenant != tenant:
        raise not_found("run", run_id)
    return run
