"""The changes of state that the other operations are built from."""

from collections import defaultdict
from itertools import islice

from covey.journal import RunRetried
from covey.store import ledger
from covey.store.batches.state import tally
from covey.store.shares import Flow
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
    """It is published at once if its tenant has room in the broker. Otherwise `backlog.release` does it later."""
    leave(tx, run, RunStatus.QUEUED)
    run.queued_at = tx.now
    if run.published_at is not None:  # Cancelled and retried before its message came up. That message will do.
        return
    if lane := tx.shares.take(flow := Flow(run.queue, run.tenant, run.priority)):
        publish(tx, run, lane)
    else:
        tx.defer(_publish_what_fits, (flow, run))


def publish(tx: Transaction, run: RunState, lane: str) -> None:
    run.published_at, run.lane = tx.now, lane
    tx.effects.dispatches.append(Dispatch(run.id, run.job_id, run.queue, lane, tx.now))


async def _publish_what_fits(tx: Transaction, queued: list[tuple[Flow, RunState]]) -> None:
    flows: defaultdict[Flow, dict[str, RunState]] = defaultdict(dict)
    for flow, run in queued:
        if run.queued_at is not None and run.published_at is None:
            flows[flow][run.id] = run
    for flow, waiting in flows.items():
        since = min(run.queued_at or tx.now for run in waiting.values())
        count, lane = await tx.shares.grant(tx.fetch, flow, len(waiting), since)
        for run in islice(waiting.values(), count):
            publish(tx, run, lane)


def revive(tx: Transaction, run: RunState, deadline: float | None) -> None:
    """Make a final run held again. Its timeout and its turns start over."""
    tally(tx, run, -1)
    run.status, run.deadline, run.started_at, run.finished_at, run.crashes = HELD, deadline, None, None, 0
    run.retries, run.time_left = run.retries + 1, None
    tx.update(RESULT, {"key_id": run.id, "output": None, "error": None})
    tx.append(run, RunRetried().note())
