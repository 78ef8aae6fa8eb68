"""A worker's hold on a run: claim it, write its steps, and let it go. Every write is fenced by the claim's epoch."""

import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import bindparam, select

from covey import metrics
from covey.errors import CoveyError
from covey.journal import Note, RunRequeued
from covey.store import budgets, endings, ledger, waits
from covey.store.batches import window
from covey.store.batches.state import Phase
from covey.store.budgets import Ref, Shortfall
from covey.store.economy import calls as batched
from covey.store.ledger import Attempt, Charge
from covey.store.moves import enqueue, leave
from covey.store.sql import Query, insert_into
from covey.store.state import RunState, earliest, root_of
from covey.store.store import Store
from covey.store.tables import outputs, runs
from covey.store.transaction import Transaction
from covey.store.waits import Want
from covey.types import RunError, RunStatus, WaitKind

# How many runs that have seen this many crashes may share a worker. Narrowing the group finds the guilty one
# without making a thousand bystanders of two unrelated crashes go in single file.
_SUSPECTS_AT_ONCE = {2: 16}
_SUSPECT_AFTER = 2


class Fenced(CoveyError):
    """The run was cancelled, timed out or given to another worker. Its costs were recorded, and nothing else."""


class OverBudget(CoveyError):
    """The progress was stored, but not its attempt."""

    def __init__(self, shortfall: Shortfall) -> None:
        super().__init__(shortfall.budget_id)
        self.shortfall = shortfall


class Claim(NamedTuple):
    run_id: str
    epoch: int
    path: str
    parent_id: str | None
    deadline: float | None
    seq: int
    crashes: int

    @property
    def root_id(self) -> str:
        return root_of(self.path)

    @property
    def depth(self) -> int:
        return self.path.count("/")


@dataclass
class Progress:
    """What a run has done since its last commit."""

    notes: list[Note] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    outputs: dict[str, bytes] = field(default_factory=dict)
    attempt: Attempt | Charge | None = None
    """What it is about to do, if its budgets have room: a model call, or something with a fee that is paid first."""
    taken: list[str] = field(default_factory=list)
    """Batched calls whose results are in these notes."""
    cleared: bool = False
    """It has been through a whole turn, so it did not cause the crashes that it saw."""


Then = Callable[[Transaction, RunState], Awaitable[None]]

_KEEP_OUTPUT = insert_into(outputs)
_SUSPECTS = Query(select(runs.c.crashes).where(runs.c.owner == bindparam("worker"), runs.c.crashes >= _SUSPECT_AFTER))


async def claim_run(store: Store, run_id: str, worker_id: str) -> Claim | None:
    """None if there is nothing to do, as on a duplicate delivery."""

    async def apply(tx: Transaction) -> Claim | None:
        if (run := await tx.run(run_id)) is None:
            return None
        run.published_at = None
        if run.status != RunStatus.QUEUED:
            return None
        if run.overdue(tx.now):
            await endings.time_out(tx, run)
            return None
        if run.is_row and run.started_at is None and await window.phase_of(tx, run.batch_id) == Phase.PAUSED:
            leave(tx, run, RunStatus.WAITING)
            await waits.open_wait(tx, run, Want(WaitKind.PAUSE, str(run.batch_id)))
            return None
        if run.crashes >= _SUSPECT_AFTER and not await _room_for_suspect(tx, run, worker_id):
            leave(tx, run, RunStatus.WAITING)
            await waits.open_wait(tx, run, Want(WaitKind.TIMER, "suspect", tx.now + 1 + random.random()))
            return None
        metrics.QUEUE_SECONDS.observe(tx.now - (run.queued_at or tx.now), run.priority)
        run.status, run.owner, run.queued_at, run.epoch = RunStatus.RUNNING, worker_id, None, run.epoch + 1
        if run.started_at is None:
            run.started_at = tx.now
            inherited = run.deadline if run.parent_id else None  # A root's was only for starting.
            run.deadline = earliest(inherited, run.timeout and tx.now + run.timeout)
        elif run.time_left is not None:
            run.deadline, run.time_left = tx.now + run.time_left, None
        tx.announce(run, "run.started" if run.epoch == 1 else "run.resumed")
        return Claim(run.id, run.epoch, run.path, run.parent_id, run.deadline, run.seq, run.crashes)

    return await store.write(apply, [run_id], patient=True)


async def _room_for_suspect(tx: Transaction, run: RunState, worker_id: str) -> bool:
    together = [run.crashes, *(row[0] for row in await tx.fetch(_SUSPECTS, worker=worker_id))]
    return len(together) <= _SUSPECTS_AT_ONCE.get(max(together), 1)


async def commit_progress(
    store: Store,
    claim: Claim,
    progress: Progress,
    then: Then | None = None,
    lock: Sequence[str | None] = (),
    awaited: Sequence[Ref] = (),
) -> int:
    """Make the progress durable, and do `then` in the same transaction. Returns the journal's length."""
    seq = await send_progress(store, claim, progress, then, lock, awaited)
    if seq is None:
        raise Fenced(claim.run_id)
    if isinstance(seq, Shortfall):
        raise OverBudget(seq)
    return seq


def send_progress(
    store: Store,
    claim: Claim,
    progress: Progress,
    then: Then | None = None,
    lock: Sequence[str | None] = (),
    awaited: Sequence[Ref] = (),
) -> Awaitable[int | Shortfall | None]:
    """Takes its place in the order of writes at once, whether or not the result is awaited."""

    async def apply(tx: Transaction) -> int | Shortfall | None:
        if (run := await tx.run(claim.run_id)) is None:  # It has been deleted.
            return None
        for charge in progress.charges:
            ledger.settle(tx, run, claim.epoch, charge)
        if not run.owned_in(claim.epoch):
            return None
        for note in progress.notes:
            tx.append(run, note)
        for call_id, content in progress.outputs.items():
            tx.insert(_KEEP_OUTPUT, {"call_id": call_id, "run_id": run.id, "content": content})
        for call_id in progress.taken:
            batched.drop(tx, call_id)
        if progress.cleared:
            run.crashes = 0
        if progress.attempt and (shortfall := await _begin(tx, run, progress.attempt)):
            return shortfall
        if then:
            await then(tx, run)
        return run.seq

    refs = [ref for spending in (*progress.charges, progress.attempt) if spending for ref in spending.hold.budgets]
    return store.write(apply, [*lock, claim.run_id], budgets=[*refs, *awaited], patient=True)


async def _begin(tx: Transaction, run: RunState, attempt: Attempt | Charge) -> Shortfall | None:
    amount = attempt.hold.bound if isinstance(attempt, Attempt) else attempt.cost or 0
    if shortfall := await budgets.shortfall(tx, attempt.hold.budgets, amount):
        if shortfall.exhausted:
            budgets.report_exhausted(tx, run, shortfall.budget_id)
        return shortfall
    if isinstance(attempt, Attempt) and attempt.batched:
        batched.add(tx, run, attempt, attempt.batched)
    elif isinstance(attempt, Attempt):
        ledger.open_call(tx, run, attempt)
    else:
        ledger.settle(tx, run, run.epoch, attempt)
    return None


async def finish_run(
    store: Store, claim: Claim, progress: Progress, *, output: str | None = None, error: RunError | None = None
) -> None:
    async def then(tx: Transaction, run: RunState) -> None:
        await endings.end(tx, run, RunStatus.FAILED if error else RunStatus.SUCCEEDED, error, output)

    await commit_progress(store, claim, progress, then, [claim.parent_id])


async def time_out_run(store: Store, claim: Claim, progress: Progress) -> None:
    await commit_progress(store, claim, progress, endings.time_out, [claim.parent_id])


async def hand_back_run(store: Store, claim: Claim, progress: Progress) -> None:
    async def then(tx: Transaction, run: RunState) -> None:
        tx.append(run, RunRequeued("shutdown").note())
        enqueue(tx, run)

    await commit_progress(store, claim, progress, then)
