"""Puts rows that have ended back in line."""

from collections.abc import Sequence

from pydantic_core import from_json

from covey.errors import ApiError, invalid
from covey.store.batches import controls, plans, window
from covey.store.batches.marks import AT, CHUNK, FINAL, LABELLED, has_ended, mark, mark_all
from covey.store.batches.state import BatchState, Phase, ToDo, lock_batch
from covey.store.batches.views import read_state
from covey.store.database import Record
from covey.store.store import Store
from covey.store.transaction import Transaction
from covey.types import RunStatus


async def retry_rows(
    store: Store, batch_id: str, ids: Sequence[str] | None, fresh: plans.Plan | None, *, again: bool
) -> None:
    """The rows with these ids, or all that did not succeed: from their last step, or from the start on a new plan.

    Unless `again`, a row that has succeeded on that very plan is left alone, so that a repeated request pays nothing.
    """
    batch, to_do = await read_state(store, batch_id), ToDo.START if fresh else ToDo.CONTINUE
    named = None if ids is None else await _positions(store, batch, ids, fresh, again)
    if batch.phase == Phase.CANCELLED:
        await controls.cancel(store, batch_id)
        if named is not None:  # The rows that never started must not start along with these.
            await mark_all(store, batch, lambda row: row["to_do"] is not None, None)

    async def reopen(tx: Transaction) -> None:
        locked = await lock_batch(tx, batch_id)
        if fresh:
            locked.plan, locked.later_fingerprint = plans.keep(tx, fresh, batch_id), fresh.fingerprint(locked.content)
        locked.phase = Phase.RUNNING if locked.phase == Phase.CANCELLED else locked.phase
        locked.failures = locked.outages = 0
        await window.advance(tx, locked)

    await store.write(reopen)
    if named is None:
        await mark_all(store, batch, lambda row: row["status"] != RunStatus.SUCCEEDED and _may_go(row, to_do), to_do)
    else:
        for start in range(0, len(named), CHUNK):
            await mark(store, batch_id, named[start : start + CHUNK], lambda row: _may_go(row, to_do), to_do)
    if batch.pause_code and ids is None:
        await controls.unpause(store, batch_id)
    else:
        await controls.change(store, batch_id, lambda _: None)


def _may_go(row: Record, to_do: ToDo) -> bool:
    return has_ended(row) or (row["to_do"], to_do) == (ToDo.CONTINUE, ToDo.START)


async def resume(store: Store, batch_id: str) -> None:
    """After a pause for an outage, the rows that it failed go on too."""
    batch = await read_state(store, batch_id)

    def met_the_outage(row: Record) -> bool:
        return has_ended(row) and row["error"] is not None and from_json(row["error"])["code"] in window.OUTAGES

    if batch.pause_code in window.OUTAGES:
        await mark_all(store, batch, met_the_outage, ToDo.CONTINUE)
    await controls.unpause(store, batch_id)


async def _positions(
    store: Store, batch: BatchState, ids: Sequence[str], fresh: plans.Plan | None, again: bool
) -> list[int]:
    if (await plans.read_plan(store.fetch, batch.plan)).labelled:
        found = {row["label"]: row for row in await store.fetch(LABELLED, batch=batch.id, keys=list(ids))}
    else:
        positions = [int(text) for text in ids if text.isascii() and text.isdigit() and len(text) < 9]
        found = {str(row["position"]): row for row in await store.fetch(AT, batch=batch.id, keys=positions)}
    for row_id in ids:
        if (row := found.get(row_id)) is None or row["position"] >= batch.total:
            raise invalid(f"ids: no row {'of the sample ' * (row is not None)}has the id {row_id!r}.", "unknown_id")
        if row["to_do"] is None and row["status"] not in FINAL and fresh and row["plan"] != fresh.digest:
            raise ApiError(409, "not_retryable", f"The row {row_id!r} has not ended yet.")
        if has_ended(row) and row["status"] == RunStatus.SUCCEEDED and not fresh:
            raise ApiError(409, "not_retryable", f"The row {row_id!r} succeeded. To pay for it again, use `fresh`.")
    settled = None if again or not fresh else (RunStatus.SUCCEEDED, fresh.digest)
    return sorted(row["position"] for row in found.values() if (row["status"], row["plan"]) != settled)
