"""A batched call: asked for by its run, settled by whichever worker learns how it went, and then taken by its run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import bindparam, delete, exists, select

from covey.journal import ModelBatched
from covey.store import ledger, waits
from covey.store.budgets import Ref
from covey.store.database import Record
from covey.store.ledger import Attempt, CallStatus, Charge, Hold
from covey.store.reads import by_key
from covey.store.sql import Query, among, insert_into, update_by_key
from covey.store.state import RunState
from covey.store.store import Store
from covey.store.tables import batched_calls as calls
from covey.store.tables import runs
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction
from covey.text import digest_of, dump

CHUNK = 500


class Ending(NamedTuple):
    charge: Charge = Charge(0, CallStatus.REFUSED, 0)
    result: str | None = None
    """None has the run ask again, as if it never had."""


HEAD = [column for column in calls.c if column.name not in ("body", "result")]
RUN_GOES_ON = exists().where(runs.c.id == calls.c.run_id, runs.c.finished_at.is_(None))
_INSERT = insert_into(calls)
_RESULT = by_key(calls.c.id, calls.c.result, calls.c.give_up_at)
_UNSETTLED = Query(select(calls.c.id).where(among(calls.c.id, "ids"), calls.c.result.is_(None)))
_LOCK = Query(
    select(calls.c.id, calls.c.job_id)
    .where(among(calls.c.id, "ids"), calls.c.result.is_(None))
    .order_by(calls.c.id)
    .with_for_update()
)
_ANSWER = update_by_key(calls, ["result", "body"])
_DROP = Query(delete(calls).where(calls.c.id == bindparam("call")))
_AWAITING = Query(select(wait_rows).where(among(wait_rows.c.subject, "ids"), waits.OPEN))
_left = select(calls.c.id).where(calls.c.result.is_not(None), ~RUN_GOES_ON).limit(CHUNK)
_DROP_UNTAKEN = Query(delete(calls).where(calls.c.id.in_(_left)).returning(calls.c.id))
_ANY = Query(select(calls.c.id).order_by(calls.c.id).limit(1))


def add(tx: Transaction, run: RunState, attempt: Attempt, call: ledger.Batched) -> None:
    epoch = ledger.open_batched_call(tx, run, attempt)
    held = {"bound": attempt.hold.bound, "budgets": " ".join(ref.id for ref in attempt.hold.budgets)}
    entry = {"run_id": run.id, "epoch": epoch, "number": attempt.number, **held}
    fresh = {"created_at": tx.now, "not_before": 0.0, "job_id": None, "result": None}
    # A lane of its own lets a batch be cancelled at the provider without holding up other work.
    lane = digest_of(dump([run.tenant, run.batch_id, call.model, call.client]))
    tx.insert(_INSERT, {**vars(call), **entry, **fresh, "lane": lane})
    tx.append(run, ModelBatched(call.id, call.model, call.purpose).note())


def drop(tx: Transaction, call_id: str) -> None:
    tx.update(_DROP, {"call": call_id})


def wake_unless_pending(tx: Transaction, call_id: str) -> None:
    """For a run that parks on the call, whose result may have come first."""
    tx.defer(_wake_settled, call_id)


async def _wake_settled(tx: Transaction, ids: list[str]) -> None:
    if settled := set(ids) - {row["id"] for row in await tx.fetch(_UNSETTLED, ids=ids)}:
        await _wake(tx, list(settled))


async def _wake(tx: Transaction, ids: list[str]) -> None:
    for wait in await tx.fetch(_AWAITING, ids=ids):
        waits.resolve(tx, await tx.existing(wait["run_id"]), wait)


async def read_call(store: Store, call_id: str) -> Record | None:
    return await store.load(_RESULT, call_id)


async def any_calls(store: Store) -> bool:
    return bool(await store.fetch(_ANY))


async def settle_calls(store: Store, endings: Sequence[tuple[Record, Ending]]) -> None:
    """Each once, and only while it is in the job that it was read with. Wakes its run."""

    async def apply(tx: Transaction) -> None:
        jobs = dict(map(tuple, await tx.fetch(_LOCK, ids=[call["id"] for call, _ in endings])))
        due = [(call, ending) for call, ending in endings if jobs.get(call["id"], "") == call["job_id"]]

        for call, (charge, result) in due:
            run = await tx.run(call["run_id"])
            charge = replace(charge, number=call["number"], hold=_hold_of(call))
            ledger.settle_batched_call(tx, call["run_id"], run, call["epoch"], charge)
            if result is None or run is None or run.final:
                drop(tx, call["id"])
            else:
                tx.update(_ANSWER, {"key_id": call["id"], "result": result, "body": ""})
        await _wake(tx, [call["id"] for call, _ in due])

    if endings:
        refs = [ref for call, _ in endings for ref in _hold_of(call).budgets]
        await store.write(apply, [call["run_id"] for call, _ in endings], budgets=refs, patient=True)


async def charge_again(store: Store, sent: Sequence[Record]) -> None:
    """These reached the provider after they had been given up as never sent, so they may be billed twice."""

    async def apply(tx: Transaction) -> None:
        for call in sent:
            if run := await tx.run(call["run_id"]):
                ledger.add_unknown_call(tx, run, call["epoch"], Attempt(-call["number"], call["model"], _hold_of(call)))

    refs = [ref for call in sent for ref in _hold_of(call).budgets]
    await store.write(apply, [call["run_id"] for call in sent], budgets=refs, patient=True)


async def drop_untaken(store: Store) -> bool:
    """The results of runs that ended before they took them."""
    return await any_calls(store) and bool(await store.write(lambda tx: tx.fetch(_DROP_UNTAKEN)))


def _hold_of(call: Record) -> Hold:
    return Hold([Ref(budget_id) for budget_id in call["budgets"].split()], call["bound"])
