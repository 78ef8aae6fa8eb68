"""Puts rows that have ended back in line. It goes a chunk at a time, so a million rows hold no lock for long."""

from collections.abc import Callable, Sequence

from pydantic_core import from_json
from sqlalchemy import bindparam, func, select

from covey.errors import ApiError, invalid
from covey.store.batches import controls, plans, window
from covey.store.batches.state import BatchState, Phase, ToDo, lock
from covey.store.batches.views import read_state
from covey.store.database import Record
from covey.store.sql import Query, among, update_by_key, word
from covey.store.store import Store
from covey.store.tables import batch_rows, runs
from covey.store.transaction import Transaction
from covey.types import RunStatus

_CHUNK = 2000

# A row that has no run and nothing to do was cancelled before it started.
_status = func.coalesce(runs.c.status, word(RunStatus.CANCELLED)).label("status")
_rows = (
    select(batch_rows.c.position, batch_rows.c.label, batch_rows.c.to_do, batch_rows.c.run_id, _status, runs.c.error)
    .outerjoin_from(batch_rows, runs, runs.c.id == batch_rows.c.run_id)
    .where(batch_rows.c.batch_id == bindparam("batch"))
)
_AT = Query(_rows.where(among(batch_rows.c.position, "keys")))
_LABELLED = Query(_rows.where(among(batch_rows.c.label, "keys")))
_RANGE = Query(_rows.where(batch_rows.c.position >= bindparam("start"), batch_rows.c.position < bindparam("stop")))
_MARK = update_by_key(batch_rows, ["to_do"])
_FINAL = {status.value for status in RunStatus if status.final}

Pick = Callable[[Record], bool]


def _has_ended(row: Record) -> bool:
    return row["to_do"] is None and row["status"] in _FINAL


async def retry_rows(store: Store, batch_id: str, ids: Sequence[str] | None, fresh: plans.Plan | None) -> None:
    """The rows with these ids, or all that did not succeed: from their last step, or from the start on a new plan."""
    batch, to_do = await read_state(store, batch_id), ToDo.START if fresh else ToDo.CONTINUE
    named = None if ids is None else await _positions(store, batch, ids, fresh is not None)
    if batch.phase == Phase.CANCELLED:
        await controls.cancel(store, batch_id)
        if named is not None:  # The rows that never started must not start along with these.
            await _mark_all(store, batch, lambda row: row["to_do"] is not None, None)

    async def reopen(tx: Transaction) -> None:
        locked = (await lock(tx, [batch_id]))[batch_id]
        locked.plan = plans.keep(tx, fresh) if fresh else locked.plan
        locked.phase = Phase.RUNNING if locked.phase == Phase.CANCELLED else locked.phase
        locked.failures = locked.outages = 0
        await window.advance(tx, locked)

    await store.write(reopen)
    if named is None:
        await _mark_all(store, batch, lambda row: row["status"] != RunStatus.SUCCEEDED and _may_go(row, to_do), to_do)
    else:
        for start in range(0, len(named), _CHUNK):
            await _mark(store, batch_id, named[start : start + _CHUNK], lambda row: _may_go(row, to_do), to_do)
    if batch.pause_code:
        await controls.unpause(store, batch_id)
    else:
        await controls.change(store, batch_id, lambda _: None)


def _may_go(row: Record, to_do: ToDo) -> bool:
    return _has_ended(row) or (row["to_do"], to_do) == (ToDo.CONTINUE, ToDo.START)


async def resume(store: Store, batch_id: str) -> None:
    """After a pause for an outage, the rows that it failed go on too."""
    batch = await read_state(store, batch_id)

    def met_the_outage(row: Record) -> bool:
        return _has_ended(row) and row["error"] is not None and from_json(row["error"])["code"] in window.OUTAGES

    if batch.pause_code in window.OUTAGES:
        await _mark_all(store, batch, met_the_outage, ToDo.CONTINUE)
    await controls.unpause(store, batch_id)


async def _positions(store: Store, batch: BatchState, ids: Sequence[str], fresh: bool) -> list[int]:
    if (await plans.read_plan(store.fetch, batch.plan)).labelled:
        found = {row["label"]: row for row in await store.fetch(_LABELLED, batch=batch.id, keys=list(ids))}
    else:
        positions = [int(text) for text in ids if text.isascii() and text.isdigit() and len(text) < 9]
        found = {str(row["position"]): row for row in await store.fetch(_AT, batch=batch.id, keys=positions)}
    for row_id in ids:
        if (row := found.get(row_id)) is None or row["position"] >= batch.total:
            raise invalid(f"ids: no row {'of the sample ' * (row is not None)}has the id {row_id!r}.", "unknown_id")
        if row["to_do"] is None and row["status"] not in _FINAL:
            raise ApiError(409, "not_retryable", f"The row {row_id!r} has not ended yet.")
        if _has_ended(row) and row["status"] == RunStatus.SUCCEEDED and not fresh:
            raise ApiError(409, "not_retryable", f"The row {row_id!r} succeeded. To pay for it again, use `fresh`.")
    return sorted(row["position"] for row in found.values())


async def _mark_all(store: Store, batch: BatchState, pick: Pick, to_do: ToDo | None) -> None:
    for start in range(0, batch.total, _CHUNK):
        rows = await store.fetch(_RANGE, batch=batch.id, start=start, stop=min(batch.total, start + _CHUNK))
        if positions := [row["position"] for row in rows if pick(row)]:
            await _mark(store, batch.id, positions, pick, to_do)


async def _mark(store: Store, batch_id: str, positions: list[int], pick: Pick, to_do: ToDo | None) -> None:
    async def apply(tx: Transaction) -> None:
        batch = (await lock(tx, [batch_id]))[batch_id]
        for row in filter(pick, await tx.fetch(_AT, batch=batch_id, keys=positions)):
            batch.add(row["status"], (to_do is None) - (row["to_do"] is None))
            batch.next_row = min(batch.next_row, row["position"])
            next_step = to_do if row["run_id"] or to_do is None else ToDo.START
            tx.update(_MARK, {"key_batch_id": batch_id, "key_position": row["position"], "to_do": next_step})
        await window.advance(tx, batch)

    await store.write(apply)
