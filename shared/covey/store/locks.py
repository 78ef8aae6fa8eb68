"""Rows that a transaction locks once, changes in memory, and writes back at its end. They are locked after runs."""

from collections.abc import Iterable
from dataclasses import fields
from functools import cache
from typing import Any, Generic, TypeVar

from sqlalchemy import Table, select

from covey.store.sql import Query, among, insert_into, update_by_key
from covey.store.transaction import Transaction

S = TypeVar("S")


class _Held(Generic[S]):
    def __init__(self, locker: "Locker[S]") -> None:
        self.locker = locker
        self.states: dict[str, S] = {}
        self.stored: dict[str, dict[str, Any]] = {}

    def write_back(self, tx: Transaction) -> None:
        for key, state in self.states.items():
            values, stored = vars(state), self.stored.get(key)
            if stored is None:
                tx.insert(self.locker.insert, {**self.locker.blank, **values})
            elif changed := tuple(name for name in stored if values[name] != stored[name]):
                tx.update(_update(self.locker.table, changed), {**values, "key_id": key})


class Locker(Generic[S]):
    """`state` is a dataclass of some of the table's columns, with `id` first."""

    def __init__(self, table: Table, state: type[S]) -> None:
        self.table, self._state = table, state
        self.insert, self.blank = insert_into(table), dict.fromkeys(table.c.keys())
        self.select = select(*(table.c[field.name] for field in fields(state)))  # type: ignore[arg-type]
        self._by_id = Query(self.select.where(among(table.c.id, "ids")).order_by(table.c.id).with_for_update())

    async def lock(self, tx: Transaction, ids: Iterable[str]) -> dict[str, S]:
        """All that the transaction holds, with these among them if they exist."""
        held = self._held(tx)
        if missing := [key for key in set(ids) if key not in held.states]:
            await self.lock_matching(tx, self._by_id, ids=missing)
        return held.states

    async def lock_one(self, tx: Transaction, key: str) -> S | None:
        return (await self.lock(tx, [key])).get(key)

    async def lock_matching(self, tx: Transaction, query: Query, **params: Any) -> list[S]:
        held, rows = self._held(tx), await tx.fetch(query, **params)
        for row in rows:
            if row[0] not in held.states:
                held.states[row[0]] = state = self._state(*row)
                held.stored[row[0]] = dict(vars(state))
        return [held.states[row[0]] for row in rows]

    def add(self, tx: Transaction, state: S) -> S:
        self._held(tx).states[vars(state)["id"]] = state
        return state

    def _held(self, tx: Transaction) -> _Held[S]:
        if self not in tx.held:
            tx.held[self] = _Held(self)
        held: _Held[S] = tx.held[self]
        return held


@cache
def _update(table: Table, columns: tuple[str, ...]) -> Query:
    return update_by_key(table, columns)
