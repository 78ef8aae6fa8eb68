"""The changes of state that the other operations are built from."""

from covey.journal import RunRetried
from covey.store import ledger
from covey.store.batches.state import tally
from covey.store.sql import update_by_key
from covey.store.state import HELD, RunState
from covey.store.tables import runs
from covey.store.transaction import Dispatch, Transaction
from covey.types import RunStatus

RESULT = update_by_key(runs, ["output", "error"])


def leave(tx: Transaction, run: RunState, status: str) -> None:
    """Move a run to a state in which no worker has it. From here on, the last owner's writes are refused."""
    if run.status == RunStatus.RUNNING:
        ledger.cut_off_open_calls(tx, run)
    run.status, run.owner, run.queued_at = status, None, None


def enqueue(tx: Transaction, run: RunState) -> None:
    leave(tx, run, RunStatus.QUEUED)
    run.queued_at = tx.now
    tx.effects.dispatches.append(Dispatch(run.id, run.job_id, run.queue, run.priority, tx.now))


def revive(tx: Transaction, run: RunState, deadline: float | None) -> None:
    """Make a final run held again. Its timeout and its turns start over."""
    tally(tx, run, -1)
    run.status, run.deadline, run.started_at, run.finished_at, run.crashes = HELD, deadline, None, None, 0
    run.retries, run.time_left = run.retries + 1, None
    tx.update(RESULT, {"key_id": run.id, "output": None, "error": None})
    tx.append(run, RunRetried().note())
