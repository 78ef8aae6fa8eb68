"""Waits on a person: listing them, and answering them."""

from typing import Any

from sqlalchemy import bindparam, select

from covey.errors import ApiError, invalid, not_found
from covey.ids import may_be_id
from covey.journal import ServerSkipped, Step, WaitAnswered
from covey.store import waits
from covey.store.database import Record
from covey.store.reads import Listing
from covey.store.sql import Query
from covey.store.store import Store
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction
from covey.text import dump
from covey.types import Page, Resolution, Wait, WaitKind

_MAX_ANSWER_BYTES = 2**20
_OUTCOMES = {
    WaitKind.CONNECTION: {"skip": waits.Outcome.SKIPPED},
    WaitKind.APPROVAL: {"approve": waits.Outcome.APPROVED, "deny": waits.Outcome.DENIED},
    WaitKind.INPUT: {"answer": waits.Outcome.ANSWERED, "deny": waits.Outcome.DENIED},
}

_LISTING = Listing(wait_rows.c.id, waits.OPEN, waits.ON_PERSON)
_BY_ID = Query(select(wait_rows).where(wait_rows.c.id == bindparam("id"), waits.ON_PERSON))


async def read_wait(store: Store, wait_id: str) -> Record | None:
    return next(iter(await store.fetch(_BY_ID, id=wait_id) if may_be_id(wait_id) else ()), None)


async def list_waits(store: Store, tenant: str, user: str | None, limit: int, cursor: str | None) -> Page[Wait]:
    """The open ones, oldest first."""
    rows = await _LISTING.read(store, limit + 1, cursor, tenant=tenant, user_id=user)
    return Page.of([waits.view(row) for row in rows], limit)


async def resolve_wait(store: Store, tenant: str, wait_id: str, resolution: Resolution) -> Wait:
    """Only the first answer counts."""
    found = await read_wait(store, wait_id)
    if found is None or found["tenant"] != tenant:
        raise not_found("wait", wait_id)
    shown, action, reason = waits.view(found), resolution.action, resolution.reason
    if (outcome := _OUTCOMES.get(shown.kind, {}).get(action)) is None:
        advice = " or ".join(_OUTCOMES.get(shown.kind, ())) or f"a higher cap for {shown.budget_id}"
        raise invalid(f"action: this {shown.kind} wait takes {advice}. Or cancel the run.")
    if action == "answer":
        _require_fit(shown, resolution.value)
    step: Step = WaitAnswered(found["subject"], action, reason, resolution.value if action == "answer" else None)
    if action == "skip":
        step = ServerSkipped(str(shown.server), f"The user chose not to connect it. {reason or ''}".strip())

    async def apply(tx: Transaction) -> None:
        rows = await tx.fetch(_BY_ID, id=wait_id)
        if closed := (rows[0]["outcome"] or (rows[0]["due_at"] <= tx.now and "expired")) if rows else "deleted":
            raise ApiError(409, "wait_closed", f"The wait {wait_id} is closed already: {closed}.")
        run = await tx.existing(shown.run_id)
        tx.append(run, step.note())
        waits.resolve(tx, run, rows[0], outcome)

    await store.write(apply, [shown.run_id])
    return shown


def _require_fit(wait: Wait, value: Any) -> None:
    from covey.schemas import violations

    if len(dump(value).encode()) > _MAX_ANSWER_BYTES:
        raise invalid(f"value: must be at most {_MAX_ANSWER_BYTES} bytes of JSON.")
    if wait.answer_schema is not None and (problems := violations(wait.answer_schema, value)):
        raise invalid(f"value: it does not match answer_schema: {'; '.join(problems)}")
