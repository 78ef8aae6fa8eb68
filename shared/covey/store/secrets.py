"""The vault's rows. Only `covey.vault` knows what is in them."""

import time
from collections.abc import Sequence

from sqlalchemy import bindparam, delete, select, update

from covey.store.database import Record
from covey.store.reads import Listing, by_key
from covey.store.sql import Query, below
from covey.store.store import Store
from covey.store.tables import secrets

_unchanged = (secrets.c.name == bindparam("key"), secrets.c.sealed == bindparam("old"))
_expired = secrets.c.expires_at < bindparam("now")

_BY_NAME, _ALL = by_key(secrets.c.name), Listing(secrets.c.name)
_ADD = Query(lambda insert: insert(secrets).on_conflict_do_nothing().returning(secrets.c.name))
_REPLACE = Query(
    update(secrets)
    .where(*_unchanged)
    .values(sealed=bindparam("sealed"), expires_at=bindparam("expires_at"))
    .returning(secrets.c.name)
)
_REMOVE = Query(delete(secrets).where(*_unchanged).returning(secrets.c.name))
_REMOVE_BELOW = Query(delete(secrets).where(below(secrets.c.name, bindparam("path", type_=secrets.c.name.type))))
_PURGE = Query(
    delete(secrets)
    .where(_expired, secrets.c.name.in_(select(secrets.c.name).where(_expired).limit(500)))
    .returning(secrets.c.name)
)


async def read_secret(store: Store, name: str) -> Record | None:
    return await store.load(_BY_NAME, name)


async def read_secrets(store: Store, after: str) -> Sequence[Record]:
    return await _ALL.read(store, 500, after)


async def swap_secret(store: Store, name: str, old: bytes | None, new: bytes | None, expires_at: float | None) -> bool:
    """Compare and set. None stands for no row."""
    query = _ADD if old is None else _REMOVE if new is None else _REPLACE
    return bool(
        await store.write(lambda tx: tx.fetch(query, name=name, key=name, old=old, sealed=new, expires_at=expires_at))
    )


async def remove_below(store: Store, path: str) -> None:
    await store.write(lambda tx: tx.fetch(_REMOVE_BELOW, path=path))


async def purge_expired_secrets(store: Store) -> bool:
    return bool(await store.write(lambda tx: tx.fetch(_PURGE, now=time.time())))
