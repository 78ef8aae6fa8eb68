"""Users' connections. A wait's subject is one of them at one generation, and a new generation wakes it."""

from collections.abc import Sequence

from sqlalchemy import Integer, bindparam, delete, select, update

from covey.fields import ARCADE, DEFAULT_ACCOUNT
from covey.ids import may_be_id
from covey.store import waits
from covey.store.database import Record
from covey.store.reads import Listing, by_key
from covey.store.sql import Query, among, word
from covey.store.store import Store
from covey.store.tables import connections, health
from covey.store.tables import waits as wait_rows
from covey.store.transaction import Transaction
from covey.store.wakes import wake_found
from covey.text import digest_of, dump

_this = connections.c.id == bindparam("connection")
_earlier = (wait_rows.c.subject > bindparam("first"), wait_rows.c.subject < bindparam("current"), waits.OPEN)

_ADD = Query(lambda insert: insert(connections).inline().on_conflict_do_nothing())
_REVIVE = Query(
    update(connections)
    .where(_this, connections.c.tenant.concat(word("")) == word(""))  # Not by the index of all deleted users.
    .values(tenant=bindparam("tenant"), user_id=bindparam("user_id"), account=bindparam("account"))
)
BY_FAMILY = Query(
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


async def hold_connection(
    tx: Transaction, connection: str, tenant: str, user: str | None, server: str, account: str
) -> int:
    """Returns its generation, which holds until the transaction ends."""
    owner = {"tenant": tenant, "user_id": user or "", "account": account}
    fresh = {"generation": 0, "woken": 0, "connected_at": None}
    tx.insert(_ADD, {"id": connection, "family": family_of(connection), "server": server, **owner, **fresh})
    tx.update(_REVIVE, {"connection": connection, **owner})
    return int((await tx.fetch(_HOLD, connection=connection))[0][0])


async def add_connection(
    store: Store, connection: str, tenant: str, user: str | None, server: str, account: str
) -> int:
    """Returns its generation."""
    return await store.write(lambda tx: hold_connection(tx, connection, tenant, user, server, account))


async def connected_accounts(store: Store, family: str) -> list[str]:
    return await store.load(_by_family, family)


async def _by_family(store: Store, families: list[str]) -> list[list[str]]:
    found: dict[str, list[str]] = {family: [] for family in families}
    for family, account in await store.fetch(BY_FAMILY, families=list(found)):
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
