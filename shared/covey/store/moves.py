"""The two changes of state that the other operations are built from."""

from covey.store import ledger
from covey.store.state import RunState
from covey.store.transaction import Dispatch, Transaction
from covey.types import RunStatus


def leave(tx: Transaction, run: RunState, status: str) -> None:
    """Move a run to a state in which no worker has it. From here on, the last owner's writes are refused."""
    if run.status == RunStatus.RUNNING:
        ledger.cut_off_open_calls(tx, run)
    run.status, run.owner, run.queued_at = status, None, None


def enqueue(tx: Transaction, run: RunState) -> None:
    leave(tx, run, RunStatus.QUEUED)
    run.queued_at = tx.now
    tx.effects.dispatches.append(Dispatch(run.id, run.root_id, run.queue, run.priority, tx.now))
