"""Runs that a worker cannot run with its code and config. During a deploy, another worker soon can."""

import random

from sqlalchemy import bindparam, func, select

from covey import metrics
from covey.journal import ModelReplied, RunRetried, ToolFinished
from covey.store import endings, waits
from covey.store.claims import Claim, Progress, commit_progress
from covey.store.moves import leave
from covey.store.sql import Query, word
from covey.store.state import RunState
from covey.store.store import Store
from covey.store.tables import journal
from covey.store.transaction import Transaction
from covey.types import RunError, RunStatus, WaitKind

EVENT = "run.declined"

_of_run = journal.c.run_id == bindparam("run")
_headway = journal.c.kind.in_([word(step.kind) for step in (ModelReplied, ToolFinished, RunRetried)])
_last_headway = select(func.coalesce(func.max(journal.c.seq), 0)).where(_of_run, _headway).correlate(None)
_IN_A_ROW = Query(
    select(func.count()).where(_of_run, journal.c.kind == word(EVENT), journal.c.seq > _last_headway.scalar_subquery())
)


def _pause(earlier: int) -> float:
    return min(15, 0.25 * 2.0 ** min(earlier, 6))


async def decline_run(
    store: Store, claim: Claim, progress: Progress, worker: str, error: RunError, patience: float
) -> bool:
    """Offer the run again after a pause, and return True. Once its pauses add up to `patience`, fail it instead."""
    again = False

    async def then(tx: Transaction, run: RunState) -> None:
        nonlocal again
        [(earlier,)] = await tx.fetch(_IN_A_ROW, run=run.id)
        if again := (left := patience - sum(map(_pause, range(earlier)))) > 0:
            metrics.HAND_BACKS.add("unfit")
            tx.announce(run, EVENT, worker=worker, message=error.message)
            # Its other waits stay as they are, with their ids and links.
            due_at = tx.now + min(left, _pause(earlier)) * random.uniform(1, 1.2)
            await waits.open_wait(tx, run, waits.Want(WaitKind.TIMER, f"declined {run.epoch}", due_at))
            leave(tx, run, RunStatus.WAITING)
            tx.announce(run, "run.waiting")
        else:
            story = f" No worker could run it in {earlier + 1} tries over {patience:g} s." if earlier else ""
            await endings.end(tx, run, RunStatus.FAILED, RunError(code=error.code, message=error.message + story))

    await commit_progress(store, claim, progress, then, [claim.parent_id])
    return again
