"""Tenants' API keys, of which only hashes are kept."""

import time
from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import bindparam, func, or_, select, update

from covey.errors import ApiError
from covey.ids import may_be_id, new_id
from covey.keys import hash_of, new_api_key
from covey.store.database import Record, Unavailable
from covey.store.reads import Listing
from covey.store.sql import Query, among, insert_into, update_by_key
from covey.store.store import Store
from covey.store.tables import api_keys
from covey.store.transaction import Transaction
from covey.types import Page
from covey.types.tenants import Key, KeyRequest, NewKey

_USE_NOTED_EVERY = 60

_INSERT = insert_into(api_keys)
_NOTE_USE = update_by_key(api_keys, ["last_used_at"])
_VALID = Query(
    select(api_keys).where(
        or_(among(api_keys.c.hash, "hashes"), among(api_keys.c.id, "ids")), api_keys.c.revoked_at.is_(None)
    )
)
_REVOKE = Query(
    update(api_keys)
    .where(api_keys.c.id == bindparam("key"))
    .values(revoked_at=func.coalesce(api_keys.c.revoked_at, bindparam("now", type_=api_keys.c.revoked_at.type)))
    .returning(*api_keys.c)
)
_LISTING = Listing(api_keys.c.id, descending=True)


async def create_key(store: Store, request: KeyRequest) -> NewKey:
    key = new_api_key()
    row = {**dict(request), "id": new_id("key"), "hash": hash_of(key), "hint": key[-4:], "created_at": time.time()}
    row |= {"last_used_at": None, "revoked_at": None}

    async def apply(tx: Transaction) -> None:
        tx.insert(_INSERT, row)

    await store.write(apply)
    return NewKey.model_validate({**row, "key": key})


async def list_keys(store: Store, tenant: str | None, limit: int, cursor: str | None) -> Page[Key]:
    """Newest first, the revoked ones too."""
    rows = await _LISTING.read(store, limit + 1, cursor, tenant=tenant)
    return Page.of([Key.model_validate(dict(row)) for row in rows], limit)


async def revoke_key(store: Store, key_id: str) -> Key:
    async def apply(tx: Transaction) -> Key:
        for row in await tx.fetch(_REVOKE, key=key_id, now=tx.now) if may_be_id(key_id) else ():
            return Key.model_validate(dict(row))
        # Not quoted: people paste the key itself here.
        raise ApiError(404, "not_found", "There is no key with that id. An id begins with `key_`.")

    return await store.write(apply)


async def use_key(store: Store, hash_or_id: str) -> Record | None:
    """The key, unless it is revoked. Never cached, so that a revocation holds at once in every process."""
    row = await store.load(_valid, hash_or_id) if may_be_id(hash_or_id) else None
    if row and (row["last_used_at"] or 0) < time.time() - _USE_NOTED_EVERY:

        async def apply(tx: Transaction) -> None:
            tx.update(_NOTE_USE, {"key_id": row["id"], "last_used_at": tx.now})

        with suppress(Unavailable):
            await store.write(apply)
    return row


async def _valid(store: Store, names: list[str]) -> Sequence[Record | None]:
    rows = await store.fetch(_VALID, hashes=names, ids=names)
    found = {row[column]: row for row in rows for column in ("hash", "id")}
    return [found.get(name) for name in names]
