"""Deletes what a user has. Each step may be repeated, so a deletion that was cut off is finished by asking again."""

import asyncio
from collections.abc import Awaitable, Callable

from sqlalchemy import ColumnElement, Table, bindparam, delete, select, update

from covey.errors import ApiError
from covey.store import endings, trash
from covey.store.batches import controls as batch_controls
from covey.store.batches import intake
from covey.store.economy.calls import RUN_GOES_ON
from covey.store.schedules import controls as schedule_controls
from covey.store.sql import Query, among, word
from covey.store.store import Store
from covey.store.tables import (
    batched_calls,
    batches,
    deliveries,
    files,
    provider_batches,
    runs,
    schedules,
    sessions,
)
from covey.store.transaction import Transaction

_CHUNK = 200


def _theirs(table: Table) -> tuple[ColumnElement[bool], ...]:
    return table.c.tenant == bindparam("tenant"), table.c.user_id == bindparam("user")


def _following(table: Table, *conditions: ColumnElement[bool]) -> Query:
    later = table.c.id > bindparam("after")
    return Query(select(table.c.id).where(*_theirs(table), later, *conditions).order_by(table.c.id).limit(_CHUNK))


_SCHEDULES = _following(schedules, ~schedules.c.in_config)
_IN_CONFIG = Query(
    select(schedules.c.name).where(*_theirs(schedules), schedules.c.in_config).order_by(schedules.c.name)
)
_SESSIONS = _following(sessions)
_roots = (runs.c.parent_id.is_(None), runs.c.session_id.is_(None))
_TREES = _following(runs, *_roots, runs.c.batch_id.is_(None))
_ROWS = _following(runs, *_roots, runs.c.batch_id.is_not(None))
_OWNED = {table: _following(table) for table in (files, deliveries)}
_DROP = {table: Query(delete(table).where(among(table.c.id, "ids"))) for table in _OWNED}
_BATCHES = _following(batches)
_submitted = select(provider_batches.c.id).where(provider_batches.c.handle.is_not(None))
_BLANK_REQUESTS = Query(
    update(batched_calls)
    .where(batched_calls.c.body != word(""), batched_calls.c.job_id.in_(_submitted), ~RUN_GOES_ON)
    .values(body=word(""))
)


class Belongings:
    """Each `delete_` method returns how many it found."""

    def __init__(self, store: Store, tenant: str, user: str) -> None:
        self._store = store
        self._tenant = tenant
        self._user = user

    async def schedules_in_config(self) -> list[str]:
        return [row[0] for row in await self._store.fetch(_IN_CONFIG, tenant=self._tenant, user=self._user)]

    async def delete_schedules(self) -> int:
        return await self._in_chunks(_SCHEDULES, _each(lambda key: schedule_controls.delete(self._store, key)))

    async def delete_sessions(self) -> int:
        return await self._in_chunks(_SESSIONS, _each(lambda key: trash.delete_session(self._store, self._tenant, key)))

    async def delete_runs(self) -> int:
        return await self._in_chunks(_TREES, self._discard_trees)

    async def delete_batches(self) -> int:
        count = await self._in_chunks(_BATCHES, _each(self._discard_batch))
        await self._in_chunks(_ROWS, self._discard_trees)
        return count

    async def delete_files(self) -> int:
        return await self._drop(files)

    async def delete_deliveries(self) -> int:
        return await self._drop(deliveries)

    async def blank_batched_requests(self) -> None:
        """A call in a provider's batch keeps its row until that ends, for its cost. Nothing needs its text."""
        await self._store.write(lambda tx: tx.fetch(_BLANK_REQUESTS))

    async def _discard_batch(self, batch_id: str) -> None:
        await intake.discard(self._store, batch_id)
        for _ in range(3):  # Somebody may retry it between the two steps.
            await batch_controls.cancel(self._store, batch_id)
            if await self._store.write(lambda tx: trash.discard_batch(tx, batch_id)):
                return
        raise ApiError(409, "user_active", f"{batch_id} was started again during the deletion. Stop that, and repeat.")

    async def _discard_trees(self, ids: list[str]) -> None:
        async def apply(tx: Transaction) -> None:
            found = [run for run_id in ids if (run := await tx.run(run_id))]
            for run in found:
                await endings.cancel(tx, run, "Its user was deleted.")
            await trash.discard_trees(tx, [run.id for run in found])

        await self._store.write(apply, ids)

    async def _drop(self, table: Table) -> int:
        return await self._in_chunks(
            _OWNED[table], lambda ids: self._store.write(lambda tx: tx.fetch(_DROP[table], ids=ids))
        )

    async def _in_chunks(self, query: Query, act: Callable[[list[str]], Awaitable[object]]) -> int:
        count, after = 0, ""
        while rows := await self._store.fetch(query, tenant=self._tenant, user=self._user, after=after):
            await act([row[0] for row in rows])
            count, after = count + len(rows), rows[-1][0]
        return count


def _each(delete_one: Callable[[str], Awaitable[None]]) -> Callable[[list[str]], Awaitable[object]]:
    async def unless_gone(key: str) -> None:
        try:
            await delete_one(key)
        except ApiError as refusal:
            if refusal.status != 404:
                raise

    return lambda ids: asyncio.gather(*map(unless_gone, ids))
