"""Attachments. They are in the database, so that every worker has them."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, delete, select

from covey.errors import ApiError, not_found
from covey.ids import may_be_id
from covey.store.database import Record
from covey.store.sql import Query, among
from covey.store.store import Store
from covey.store.tables import files
from covey.store.transaction import Transaction
from covey.text import dump
from covey.types import File


class Missing(ApiError):
    """It was never uploaded, or has been deleted."""


class NewFile(NamedTuple):
    tenant: str
    user_id: str | None
    name: str
    media_type: str
    pages: int
    content: bytes


_mine = (among(files.c.id, "ids"), files.c.tenant == bindparam("tenant"))

_ADD = Query(lambda insert: insert(files).inline().on_conflict_do_nothing())
_DESCRIBE = Query(select(*(column for column in files.c if column.name != "content")).where(*_mine))
_READ = Query(select(files).where(*_mine))
_DELETE = Query(delete(files).where(*_mine))


def add(tx: Transaction, file: NewFile, batch_id: str | None = None) -> str:
    """The id follows from the content, so an upload that is repeated stores nothing."""
    identity = hashlib.sha256(dump([file.tenant, file.user_id, file.name, batch_id]).encode())
    identity.update(file.content)
    file_id = f"file_{identity.hexdigest()[:32]}"
    tx.insert(
        _ADD, {**file._asdict(), "id": file_id, "batch_id": batch_id, "size": len(file.content), "created_at": tx.now}
    )
    return file_id


async def store_file(store: Store, file: NewFile) -> str:
    async def apply(tx: Transaction) -> str:
        return add(tx, file)

    return await store.write(apply)


async def describe_files(store: Store, tenant: str, ids: Sequence[str]) -> list[File]:
    rows = await _in_order(store, _DESCRIBE, tenant, ids)
    return [File.model_validate({**dict(row), "user": row["user_id"]}) for row in rows]


async def read_files(store: Store, tenant: str, ids: Sequence[str]) -> list[Record]:
    return await _in_order(store, _READ, tenant, ids)


async def read_kept_files(store: Store, tenant: str, ids: Sequence[str]) -> list[Record]:
    """Without those that have been deleted."""
    return sorted(await store.fetch(_READ, ids=list(ids), tenant=tenant), key=lambda row: ids.index(row["id"]))


async def delete_file(store: Store, tenant: str, file_id: str) -> None:
    await store.write(lambda tx: tx.fetch(_DELETE, ids=[file_id], tenant=tenant))


async def _in_order(store: Store, query: Query, tenant: str, ids: Sequence[str]) -> list[Record]:
    found = {row["id"]: row for row in await store.fetch(query, ids=list(filter(may_be_id, ids)), tenant=tenant)}
    if missing := [file_id for file_id in ids if file_id not in found]:
        raise Missing(*not_found("file", missing[0]).args)
    return [found[file_id] for file_id in ids]
