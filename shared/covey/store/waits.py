"""Waits: the one way in which a run stands still without holding anything."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

from pydantic_core import from_json
from sqlalchemy import bindparam, select

from covey.ids import new_id
from covey.store.database import Record
from covey.store.moves import enqueue
from covey.store.outbox import Once, raise_event
from covey.store.sql import Query, below, insert_into, update_by_key
from covey.store.state import HELD, RunState
from covey.store.tables import waits
from covey.store.transaction import Transaction
from covey.types import RunStatus, Wait, WaitKind


@dataclass(frozen=True)
class Want:
    """Something that a run must wait for. Within a run, the kind and the subject identify it."""

    kind: WaitKind
    subject: str = ""
    due_at: float | None = None
    """When a timer fires, or a wait on a person expires."""
    detail: str | None = None
    amount: int | None = None


class Outcome(StrEnum):
    MET = "met"
    APPROVED = "approved"
    DENIED = "denied"
    ANSWERED = "answered"
    SKIPPED = "skipped"
    EXPIRED = "expired"
    DROPPED = "dropped"
    """The run ended, or no longer needs it."""


OPEN = waits.c.outcome.is_(None)
ON_PERSON = waits.c.detail.is_not(None)

_INSERT = insert_into(waits)
_DESCRIBE = update_by_key(waits, ["detail"])
_CLOSE = update_by_key(waits, ["outcome"])
_OPEN_BELOW = Query(select(waits).where(below(waits.c.path, bindparam("path", type_=waits.c.path.type)), OPEN))
_OPEN_OF_RUN = Query(select(waits).where(waits.c.path == bindparam("path"), OPEN).order_by(waits.c.id))


def view(wait: Record) -> Wait:
    expires_at = wait["due_at"] and datetime.fromtimestamp(wait["due_at"], UTC)
    detail = from_json(wait["detail"] or "{}")
    return Wait.model_validate({**dict(wait), **detail, "user": wait["user_id"], "expires_at": expires_at})


async def open_of(tx: Transaction, run: RunState) -> Sequence[Record]:
    return await tx.fetch(_OPEN_OF_RUN, path=run.path) if run.open_waits else []


async def open_below(tx: Transaction, run: RunState) -> defaultdict[str, list[Record]]:
    """The open waits of each of a run's descendants."""
    found: defaultdict[str, list[Record]] = defaultdict(list)
    for wait in await tx.fetch(_OPEN_BELOW, path=run.path):
        found[wait["run_id"]].append(wait)
    return found


async def open_wait(tx: Transaction, run: RunState, want: Want) -> None:
    wait_id = new_id("wait")
    run.open_waits += 1
    owner = {"run_id": run.id, "path": run.path, "tenant": run.tenant, "user_id": run.user_id}
    tx.insert(_INSERT, row := {**vars(want), **owner, "id": wait_id, "outcome": None, "created_at": tx.now})
    tx.announce(run, "wait.opened", wait_id=wait_id, kind=want.kind)
    if want.kind.on_person:  # Whoever follows any run above this one must hear of it.
        *ancestors, _ = lineage = run.path.split("/")
        for ancestor in ancestors:
            tx.announce(await tx.existing(ancestor), "subagent.waiting", run_id=run.id, wait_id=wait_id, kind=want.kind)
        tx.effects.settled += [*lineage, run.batch_id] if run.batch_id else lineage
        _report(tx, run, row)


def _report(tx: Transaction, run: RunState, wait: Record) -> None:
    facts = view(wait).model_dump(exclude_defaults=True) | {"root_id": run.root_id, "batch_id": run.batch_id}
    raise_event(tx, run.tenant, run.user_id, "wait.opened", facts)
    if wait["kind"] is WaitKind.CONNECTION:
        once = Once(wait["subject"], wait["due_at"])
        raise_event(tx, run.tenant, run.user_id, "connection.required", facts, once)


async def waits_on_person(tx: Transaction, run: RunState) -> bool:
    """It, or a descendant."""
    below = await tx.fetch(_OPEN_BELOW, path=run.path) if run.children else []
    return any(wait["detail"] is not None for wait in [*await open_of(tx, run), *below])


async def want_only(tx: Transaction, run: RunState, wants: Sequence[Want]) -> None:
    """Make these the run's open waits. One that is open already keeps its id and its expiry."""
    missing = {(want.kind, want.subject): want for want in wants}
    for wait in await open_of(tx, run):
        want = missing.get((wait["kind"], wait["subject"]))
        if want and want.amount == wait["amount"]:
            if want.detail != wait["detail"]:
                tx.update(_DESCRIBE, {"key_id": wait["id"], "detail": want.detail})
            del missing[want.kind, want.subject]
        else:
            close(tx, run, wait, Outcome.DROPPED)
    for want in missing.values():
        await open_wait(tx, run, want)


def close(tx: Transaction, run: RunState, wait: Record, outcome: Outcome) -> None:
    run.open_waits -= 1
    tx.update(_CLOSE, {"key_id": wait["id"], "outcome": outcome})
    tx.announce(run, "wait.closed", wait_id=wait["id"], kind=wait["kind"], outcome=outcome)
    if wait["detail"] is not None:
        facts = {"id": wait["id"], "kind": wait["kind"], "run_id": run.id, "outcome": outcome}
        raise_event(tx, run.tenant, run.user_id, "wait.closed", facts)


def resolve(tx: Transaction, run: RunState, wait: Record, outcome: Outcome = Outcome.MET) -> None:
    """Close a wait that was read under the run's lock, and wake the run. It parks again if it needs more."""
    close(tx, run, wait, outcome)
    if run.status in (RunStatus.WAITING, HELD):
        enqueue(tx, run)
