"""The waits for a connection: what they ask for, and whether a consent came before they began."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic_core import from_json
from sqlalchemy import bindparam, select

from covey.fields import ARCADE, DEFAULT_ACCOUNT
from covey.store import authorizations, waits
from covey.store.connections import BY_FAMILY, hold_connection, parse_subject, subject_of
from covey.store.sql import Query
from covey.store.state import RunState
from covey.store.store import Store
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction
from covey.store.waits import Want
from covey.text import dump
from covey.types import WaitKind

_DETAILS = Query(select(wait_rows.c.detail).distinct().where(wait_rows.c.subject == bindparam("subject"), waits.OPEN))


@dataclass(frozen=True)
class Ask:
    """The detail of a connection wait."""

    account: str | None
    """None if any will do. It stands first, where `connections.py` looks for it."""
    server: str
    scopes: Sequence[str]
    challenge: dict[str, str]
    """For Arcade, the `tool` and the `flow`."""
    purpose: str | None = None


def want_connection(connection: str, generation: int, ask: Ask, timeout: float) -> Want:
    return Want(WaitKind.CONNECTION, subject_of(connection, generation), time.time() + timeout, dump(vars(ask)))


def merge_scopes(wants: Sequence[Want]) -> list[Want]:
    """Give each want of a connection the scopes of all that share its subject, since they become one wait."""
    merged = []
    for want in wants:
        if want.kind is WaitKind.CONNECTION:
            details = [from_json(other.detail or "") for other in wants if other.subject == want.subject]
            scopes = list(dict.fromkeys(scope for detail in details for scope in detail["scopes"]))
            purpose = next((detail["purpose"] for detail in details if detail["purpose"]), None)
            want = replace(want, detail=dump({**details[-1], "scopes": scopes, "purpose": purpose}))
        merged.append(want)
    return merged


async def is_answered(tx: Transaction, run: RunState, want: Want) -> bool:
    """Whether a consent came while the run was on its way to park. A later consent will see its wait."""
    (connection, generation), ask = parse_subject(want.subject), Ask(**from_json(want.detail or ""))
    account = ask.account or DEFAULT_ACCOUNT
    if await hold_connection(tx, connection, run.tenant, run.user_id, ask.server, account) > generation:
        return True
    if ask.server.startswith(ARCADE):
        authorizations.watch(tx, connection, generation, ask.challenge["flow"])
        return False
    return ask.account is None and bool(await tx.fetch(BY_FAMILY, families=[connection]))


async def wanted_scopes(store: Store, connection: str, generation: int) -> list[str]:
    """What all the runs that wait for this connection need, so that one consent serves them all."""
    rows = await store.fetch(_DETAILS, subject=subject_of(connection, generation))
    return sorted({scope for (detail,) in rows for scope in from_json(detail)["scopes"]})


async def is_awaited(store: Store, connection: str, generation: int) -> bool:
    return bool(await store.fetch(_DETAILS, subject=subject_of(connection, generation)))
