"""A worker lets go of a run that must wait."""

from collections.abc import Sequence

from pydantic_core import from_json
from sqlalchemy import bindparam, select

from covey.journal import ServerSkipped, Step, WaitAnswered
from covey.store import budgets, connection_waits, groups, waits
from covey.store.budgets import Ref
from covey.store.claims import Claim, Progress, commit_progress
from covey.store.economy import calls as batched
from covey.store.moves import enqueue, leave
from covey.store.sql import Query
from covey.store.state import RunState
from covey.store.store import Store
from covey.store.tables import journal
from covey.store.transaction import Transaction
from covey.store.waits import Want
from covey.types import RunStatus, WaitKind

# A row's timeout does not run during these, or each window of rows would time out in its turn.
_BATCH_WIDE = (WaitKind.BUDGET, WaitKind.RESERVATIONS, WaitKind.RATE_LIMIT)
_ENTRIES_SINCE = Query(
    select(journal.c.data).where(
        journal.c.run_id == bindparam("run"), journal.c.seq > bindparam("seq"), journal.c.kind == bindparam("kind")
    )
)


async def park_run(store: Store, claim: Claim, progress: Progress, wants: Sequence[Want]) -> None:
    """Wait for any of `wants`. Each is checked again under the lock, so one that came true first is not missed."""

    async def then(tx: Transaction, run: RunState) -> None:
        unmet = [want for want in wants if not await _is_met(tx, claim, run, want)]
        await waits.want_only(tx, run, connection_waits.merge_scopes(unmet))
        if len(unmet) < len(wants):
            enqueue(tx, run)
        else:
            leave(tx, run, RunStatus.WAITING)
            tx.announce(run, "run.waiting")
            for want in unmet:
                if want.kind is WaitKind.PROVIDER_BATCH:
                    batched.wake_unless_pending(tx, want.subject)
            if run.is_row and run.deadline and all(want.kind in _BATCH_WIDE for want in unmet):
                run.time_left = run.deadline - tx.now
                run.deadline = None

    ancestors = claim.path.split("/") if any(want.kind.on_person for want in wants) else []
    await commit_progress(
        store, claim, progress, then, ancestors, [Ref(want.subject) for want in wants if want.amount is not None]
    )


async def _is_met(tx: Transaction, claim: Claim, run: RunState, want: Want) -> bool:
    match want.kind:
        case WaitKind.TIMER | WaitKind.RATE_LIMIT | WaitKind.PAUSE:
            return want.due_at is None or want.due_at <= tx.now
        case WaitKind.CHILDREN:
            group = await groups.find(tx, want.subject)
            return group is None or group["finished"] == group["total"]
        case WaitKind.CONNECTION:
            if await connection_waits.is_answered(tx, run, want):
                return True
            return await _heard_since(tx, claim, ServerSkipped, "server", from_json(want.detail or "")["server"])
        case WaitKind.PROVIDER_BATCH:
            return False  # `park_run` has it looked at, with the others of this commit.
        case WaitKind.APPROVAL | WaitKind.INPUT:
            return await _heard_since(tx, claim, WaitAnswered, "subject", want.subject)
        case WaitKind.BUDGET | WaitKind.RESERVATIONS:
            budgets.ask_for_sweep(tx, want.subject)  # It goes by what it finds, so it cannot miss room that came first.
            return False


async def _heard_since(tx: Transaction, claim: Claim, step: type[Step], key: str, value: str) -> bool:
    """Whether a person has answered this very wait while the run was on its way to park. The others keep their ids."""
    entries = await tx.fetch(_ENTRIES_SINCE, run=claim.run_id, seq=claim.seq, kind=step.kind)
    return any(from_json(data)[key] == value for (data,) in entries)
