"""PostgreSQL through asyncpg."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from covey.ids import new_id
from covey.store import writers
from covey.store.database import Connection, Record, Unavailable
from covey.store.postgres_links import FAILURES, Line, Pool
from covey.store.sql import Params, Query


class _Connection:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def fetch(self, query: Query, params: Params) -> Sequence[Record]:
        sql, arrange = query.compiled("postgresql")
        records: Sequence[Record] = await self._connection.fetch(sql, *arrange(params))
        return records

    async def execute_many(self, query: Query, rows: Sequence[Params]) -> None:
        sql, arrange = query.compiled("postgresql")
        if len(rows) == 1:
            await self._connection.fetch(sql, *arrange(rows[0]))
        else:
            await self._connection.executemany(sql, [arrange(row) for row in rows])


class Postgres:
    def __init__(self, url: str) -> None:
        self._id, self._numbers = new_id("writer"), itertools.count(1)
        self._writer = Line(url, writers.PREPARE)
        self._lookups = Line(url)
        # Reads take ranges and lists, for which a plan made without the values can be very bad.
        self._readers = Pool(url, 4, {"plan_cache_mode": "force_custom_plan"})

    async def fetch(self, query: Query, params: Params) -> Sequence[Record]:
        async with (self._lookups if query.by_key else self._readers).borrow() as connection:
            return await _Connection(connection).fetch(query, params)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        committing = None
        try:
            async with self._writer.borrow() as connection:
                try:
                    await connection.execute(writers.begin(self._id, number := next(self._numbers)))
                    yield _Connection(connection)
                    committing = number
                    await connection.execute("COMMIT")
                except BaseException:
                    await _abandon(connection)
                    raise
        except Unavailable:
            if committing is None or not await self._was_committed(committing):
                raise

    async def _was_committed(self, number: int) -> bool:
        """The connection broke during COMMIT. To guess would either repeat a step or lose one, so ask.

        Not with `pg_xact_status`: after a crash or a failover, a lost transaction's id is given to another.
        """
        while True:
            try:
                [(commits,)] = await self.fetch(writers.LAST, {"writer": self._id})
                return bool(commits == number)
            except Unavailable:
                await asyncio.sleep(0.2)

    async def close(self) -> None:
        for link in (self._writer, self._lookups, self._readers):
            await link.close()


async def _abandon(connection: Any) -> None:
    try:
        await connection.execute("ROLLBACK", timeout=2)
    except FAILURES:
        with suppress(*FAILURES):
            connection.terminate()
