"""The two reads that many tables share: by key, and a page at a time."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import Column, ColumnElement, Integer, bindparam, select

from covey.store.database import Record
from covey.store.sql import Query, among
from covey.store.store import Loader, Store


def by_key(key: Column[str], *columns: Column[Any]) -> Loader[Record | None]:
    """For `Store.load`: the whole row, or its key and these columns."""
    query = Query((select(key, *columns) if columns else select(key.table)).where(among(key, "keys")))

    async def load(store: Store, keys: list[str]) -> Sequence[Record | None]:
        found = {row[key.name]: row for row in await store.fetch(query, keys=keys)}
        return [found.get(each) for each in keys]

    return load


class Listing:
    def __init__(self, order: Column[str], *conditions: ColumnElement[bool], descending: bool = False) -> None:
        past = order < bindparam("cursor") if descending else order > bindparam("cursor")
        rows = select(order.table).where(*conditions, past).order_by(order.desc() if descending else order)
        rows = rows.limit(bindparam("limit", type_=Integer))
        self._query = cache(lambda names: Query(rows.where(*(order.table.c[n] == bindparam(n) for n in names))))
        self._start = "~" if descending else ""

    async def read(self, store: Store, limit: int, cursor: str | None, **equal: Any) -> Sequence[Record]:
        """Each of `equal` that is not None is a column's value."""
        given = {name: value for name, value in equal.items() if value is not None}
        return await store.fetch(self._query(tuple(given)), **given, cursor=cursor or self._start, limit=limit)
