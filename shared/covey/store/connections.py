"""Connections, and the waits for them. A wait's subject is a connection at one generation."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic_core import from_json
from sqlalchemy import Integer, bindparam, delete, select, update

from covey.fields import ARCADE, DEFAULT_ACCOUNT
from covey.ids import may_be_id
from covey.store import authorizations, waits
from covey.store.database import Record
from covey.store.reads import Listing, by_key
from covey.store.sql import Query, among, word
from covey.store.state import RunState
from covey.store.store import Store
from covey.store.tables import connections, health
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction
from covey.store.waits import Want
from covey.store.wakes import wake_found
from covey.text import digest_of, dump
from covey.types import WaitKind

_this = connections.c.id == bindparam("connection")
_earlier = (wait_rows.c.subject > bindparam("first"), wait_rows.c.subject < bindparam("current"), waits.OPEN)

_ADD = Query(lambda insert: insert(connections).inline().on_conflict_do_nothing())
_REVIVE = Query(
    update(connections)
    .where(_this, connections.c.tenant.concat(word("")) == word(""))  # Not by the index of all deleted users.
    .values(tenant=bindparam("tenant"), user_id=bindparam("user_id"), account=bindparam("account"))
)
_BY_FAMILY = Query(
    select(connections.c.family, connections.c.account)
    .where(among(connections.c.family, "families"), connections.c.connected_at.is_not(None))
    .order_by(connections.c.account)
)
_BY_ID = by_key(connections.c.id)
# Arcade holds its own, and may end them unseen.
_LISTING = Listing(
    connections.c.id, connections.c.connected_at.is_not(None), connections.c.server.not_like(word(f"{ARCADE}%"))
)
_HOLD = Query(select(connections.c.generation).where(_this).with_for_update(read=True))
_ADVANCE = Query(
    update(connections).where(_this).values(generation=connections.c.generation + 1, connected_at=bindparam("at"))
)
_LOCK = Query(select(connections.c.generation).where(_this).with_for_update())
_of_user = (connections.c.tenant == bindparam("of"), connections.c.user_id == bindparam("user"))
_OF_USER = Query(select(connections).where(*_of_user))
_DISOWN = Query(update(connections).where(*_of_user).values(tenant=word(""), user_id=word(""), account=word("")))
_FORGET_HEALTH = Query(delete(health).where(health.c.tenant == bindparam("of"), health.c.user_id == bindparam("user")))
_WAKING = Query(select(connections).where(connections.c.woken < connections.c.generation).limit(100))
_WOKEN = Query(
    update(connections).where(_this, connections.c.woken < bindparam("upto")).values(woken=bindparam("upto"))
)
_ASLEEP = Query(select(wait_rows.c.id, wait_rows.c.run_id).where(*_earlier).limit(bindparam("limit", type_=Integer)))
_UNBOUND = Query(
    select(wait_rows.c.id, wait_rows.c.run_id)
    .where(wait_rows.c.subject == bindparam("subject"), waits.OPEN)
    .where(wait_rows.c.detail.like(word('{"account":null,%')))
    .limit(200)
)
_DETAILS = Query(select(wait_rows.c.detail).distinct().where(wait_rows.c.subject == bindparam("subject"), waits.OPEN))


def connection_id(tenant: str, user: str | None, server_url: str, account: str | None = None) -> str:
    family = "conn_" + digest_of(dump([tenant, user, server_url]))
    return family if account in (None, DEFAULT_ACCOUNT) else f"{family}.{digest_of(family + str(account))[:20]}"


def family_of(connection: str) -> str:
    return connection.partition(".")[0]


def subject_of(connection: str, generation: int) -> str:
    return f"{connection}:{generation:09}"


def parse_subject(subject: str) -> tuple[str, int]:
    connection, _, generation = subject.partition(":")
    return connection, int(generation)


@dataclass(frozen=True)
class Ask:
    """The detail of a connection wait."""

    account: str | None
    """None if any will do. It stands first, where `_UNBOUND` looks for it."""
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


async def _add(tx: Transaction, connection: str, tenant: str, user: str | None, server: str, account: str) -> int:
    """Returns its generation, which holds until the transaction ends."""
    owner = {"tenant": tenant, "user_id": user or "", "account": account}
    fresh = {"generation": 0, "woken": 0, "connected_at": None}
    tx.insert(_ADD, {"id": connection, "family": family_of(connection), "server": server, **owner, **fresh})
    tx.update(_REVIVE, {"connection": connection, **owner})
    return int((await tx.fetch(_HOLD, connection=connection))[0][0])


async def is_answered(tx: Transaction, run: RunState, want: Want) -> bool:
    """Whether a consent came while the run was on its way to park. A later consent will see its wait."""
    (connection, generation), ask = parse_subject(want.subject), Ask(**from_json(want.detail or ""))
    if await _add(tx, connection, run.tenant, run.user_id, ask.server, ask.account or DEFAULT_ACCOUNT) > generation:
        return True
    if ask.server.startswith(ARCADE):
        authorizations.watch(tx, connection, generation, ask.challenge["flow"])
        return False
    return ask.account is None and bool(await tx.fetch(_BY_FAMILY, families=[connection]))


async def add_connection(
    store: Store, connection: str, tenant: str, user: str | None, server: str, account: str
) -> int:
    """Returns its generation."""
    return await store.write(lambda tx: _add(tx, connection, tenant, user, server, account))


async def connected_accounts(store: Store, family: str) -> list[str]:
    return await store.load(_by_family, family)


async def _by_family(store: Store, families: list[str]) -> list[list[str]]:
    found: dict[str, list[str]] = {family: [] for family in families}
    for family, account in await store.fetch(_BY_FAMILY, families=list(found)):
        found[family].append(account)
    return [found[family] for family in families]


async def connections_of(store: Store, tenant: str, user: str) -> Sequence[Record]:
    return await store.fetch(_OF_USER, of=tenant, user=user)


async def disown(store: Store, tenant: str, user: str) -> None:
    """Take a user's name off their connections, and forget what was seen of servers for them."""

    async def apply(tx: Transaction) -> None:
        for query in (_DISOWN, _FORGET_HEALTH):
            await tx.fetch(query, of=tenant, user=user)

    await store.write(apply)


async def read_connection(store: Store, connection: str) -> Record | None:
    return await store.load(_BY_ID, connection) if may_be_id(connection) else None


async def list_connections(
    store: Store, tenant: str, limit: int, cursor: str | None, **equal: str | None
) -> Sequence[Record]:
    return await _LISTING.read(store, limit, cursor, tenant=tenant, **equal)


async def wanted_scopes(store: Store, connection: str, generation: int) -> list[str]:
    """What all the runs that wait for this connection need, so that one consent serves them all."""
    rows = await store.fetch(_DETAILS, subject=subject_of(connection, generation))
    return sorted({scope for (detail,) in rows for scope in from_json(detail)["scopes"]})


async def is_awaited(store: Store, connection: str, generation: int) -> bool:
    return bool(await store.fetch(_DETAILS, subject=subject_of(connection, generation)))


async def advance_connection(store: Store, connection: str, *, connected: bool, only_from: int | None = None) -> None:
    """Record a consent or a logout: the links so far are spent, and the waiting runs try again."""

    async def apply(tx: Transaction) -> None:
        # A run that takes any account holds the default one's row while it parks.
        for each in sorted({family_of(connection), connection}):
            found = await tx.fetch(_LOCK, connection=each)
        if found and only_from in (None, found[0][0]):
            await tx.fetch(_ADVANCE, connection=connection, at=tx.now if connected else None)

    # Two steps, because a run that parks locks itself before the connection. Housekeeping finishes the second.
    await store.write(apply)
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
    if row["connected_at"] and row["family"] != row["id"] and (default := await read_connection(store, row["family"])):
        while found := await store.fetch(_UNBOUND, subject=subject_of(default["id"], default["generation"])):
            await wake_found(store, found)
    await store.write(lambda tx: tx.fetch(_WOKEN, connection=row["id"], upto=row["generation"]))
