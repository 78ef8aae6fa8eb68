"""Connections, and the waits for them. A wait's subject is a connection at one generation."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from pydantic_core import from_json
from sqlalchemy import Integer, bindparam, select, update

from covey.ids import may_be_id
from covey.store import waits
from covey.store.database import Record
from covey.store.sql import Query, among
from covey.store.state import RunState
from covey.store.store import Store
from covey.store.tables import connections
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction
from covey.store.waits import Want
from covey.store.wakes import wake_found
from covey.text import digest_of, dump
from covey.types import WaitKind

_this = connections.c.id == bindparam("connection")
_earlier = (wait_rows.c.subject > bindparam("first"), wait_rows.c.subject < bindparam("current"), waits.OPEN)

_ADD = Query(lambda insert: insert(connections).inline().on_conflict_do_nothing())
_BY_ID = Query(select(connections).where(among(connections.c.id, "ids")))
_HOLD = Query(select(connections.c.generation).where(_this).with_for_update(read=True))
_ADVANCE = Query(
    update(connections).where(_this).values(generation=connections.c.generation + 1, connected_at=bindparam("at"))
)
_WAKING = Query(select(connections).where(connections.c.woken < connections.c.generation).limit(100))
_WOKEN = Query(
    update(connections).where(_this, connections.c.woken < bindparam("upto")).values(woken=bindparam("upto"))
)
_ASLEEP = Query(select(wait_rows.c.id, wait_rows.c.run_id).where(*_earlier).limit(bindparam("limit", type_=Integer)))
_DETAILS = Query(select(wait_rows.c.detail).distinct().where(wait_rows.c.subject == bindparam("subject"), waits.OPEN))


def connection_id(tenant: str, user: str | None, server_url: str) -> str:
    return "conn_" + digest_of(dump([tenant, user, server_url]))


def subject_of(connection: str, generation: int) -> str:
    return f"{connection}:{generation:09}"


def parse_subject(subject: str) -> tuple[str, int]:
    connection, _, generation = subject.partition(":")
    return connection, int(generation)


def want_connection(
    connection: str, generation: int, server: str, challenge: dict[str, str], scopes: Sequence[str], timeout: float
) -> Want:
    detail = dump({"server": server, "scopes": scopes, "challenge": challenge})
    return Want(WaitKind.CONNECTION, subject_of(connection, generation), time.time() + timeout, detail)


def merge_scopes(wants: Sequence[Want]) -> list[Want]:
    """Give each want of a connection the scopes of all that share its subject, since they become one wait."""
    merged = []
    for want in wants:
        if want.kind is WaitKind.CONNECTION:
            details = [from_json(other.detail or "") for other in wants if other.subject == want.subject]
            scopes = list(dict.fromkeys(scope for detail in details for scope in detail["scopes"]))
            want = replace(want, detail=dump({**details[-1], "scopes": scopes}))
        merged.append(want)
    return merged


def _add(tx: Transaction, connection: str, tenant: str, user: str | None, server: str) -> None:
    fresh = {"generation": 0, "woken": 0, "connected_at": None}
    tx.insert(_ADD, {"id": connection, "tenant": tenant, "user_id": user or "", "server": server, **fresh})


async def is_answered(tx: Transaction, run: RunState, want: Want) -> bool:
    """Whether a consent came while the run was on its way to park. A later consent will see its wait."""
    connection, generation = parse_subject(want.subject)
    _add(tx, connection, run.tenant, run.user_id, from_json(want.detail or "")["server"])
    [(current,)] = await tx.fetch(_HOLD, connection=connection)
    return bool(current > generation)


async def add_connection(store: Store, connection: str, tenant: str, user: str | None, server: str) -> int:
    """Returns its generation."""

    async def apply(tx: Transaction) -> int:
        _add(tx, connection, tenant, user, server)
        return int((await tx.fetch(_HOLD, connection=connection))[0][0])

    return await store.write(apply)


async def read_connection(store: Store, connection: str) -> Record | None:
    return await store.load(_by_id, connection) if may_be_id(connection) else None


async def _by_id(store: Store, ids: list[str]) -> Sequence[Record | None]:
    found = {row["id"]: row for row in await store.fetch(_BY_ID, ids=ids)}
    return [found.get(connection) for connection in ids]


async def list_connections(
    store: Store, tenant: str, limit: int, cursor: str | None, **equal: str | None
) -> Sequence[Record]:
    given = {name: value for name, value in equal.items() if value is not None}
    return await store.fetch(_listing(frozenset(given)), **given, tenant=tenant, limit=limit, cursor=cursor or "")


@cache
def _listing(given: frozenset[str]) -> Query:
    return Query(
        select(connections)
        .where(*(connections.c[name] == bindparam(name) for name in ("tenant", *given)))
        .where(connections.c.connected_at.is_not(None), connections.c.id > bindparam("cursor"))
        .order_by(connections.c.id)
        .limit(bindparam("limit", type_=Integer))
    )


async def wanted_scopes(store: Store, connection: str, generation: int) -> list[str]:
    """What all the runs that wait for this connection need, so that one consent serves them all."""
    rows = await store.fetch(_DETAILS, subject=subject_of(connection, generation))
    return sorted({scope for (detail,) in rows for scope in from_json(detail)["scopes"]})


async def advance_connection(store: Store, connection: str, *, connected: bool) -> None:
    """Record a consent or a logout: the links so far are spent, and the waiting runs try again."""
    # Two steps, because a run that parks locks itself before the connection. Housekeeping finishes the second.
    await store.write(lambda tx: tx.fetch(_ADVANCE, connection=connection, at=tx.now if connected else None))
    if row := await read_connection(store, connection):
        await _wake(store, row)


async def finish_waking(store: Store) -> bool:
    for row in (rows := await store.fetch(_WAKING)):
        await _wake(store, row)
    return bool(rows)


async def _wake(store: Store, row: Record) -> None:
    span = {"first": f"{row['id']}:", "current": subject_of(row["id"], row["generation"])}
    limit = 10  # A small batch first, so that some run is under way at once.
    while found := await store.fetch(_ASLEEP, **span, limit=limit):
        await wake_found(store, found)
        limit = 200
    await store.write(lambda tx: tx.fetch(_WOKEN, connection=row["id"], upto=row["generation"]))
