"""PostgreSQL through asyncpg."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg

from covey.redaction import describe
from covey.store.database import Connection, Contended, Duplicate, Record, Unavailable
from covey.store.sql import Params, Query

_SESSION = {
    "application_name": "covey",
    # A frozen process must lose its row locks before its lease ends, or nobody could take its runs over.
    "idle_in_transaction_session_timeout": "5s",
    # Statements are prepared once. A plan made while a table was small must not scan it once it is large.
    "enable_seqscan": "off",
    "jit": "off",
}
# SQLSTATE classes: connection, read-only standby or idle timeout, login, no database, resources, shutdown, I/O.
_TEMPORARY = ("08", "25", "28", "3D", "53", "55", "57", "58")
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


def _translate(error: Exception) -> Exception:
    state = getattr(error, "sqlstate", None) or ""
    if state == "23505":
        return Duplicate(error.constraint_name)  # type: ignore[attr-defined]
    if state.startswith("40"):
        return Contended(describe(error))
    if state.startswith(_TEMPORARY) or not state:
        return Unavailable(f"PostgreSQL is not available: {describe(error)}")
    return error


class _Connection:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def fetch(self, query: Query, params: Params) -> Sequence[Record]:
        sql, arrange = query.compiled("postgresql")
        records: Sequence[Record] = await self._connection.fetch(sql, *arrange(params))
        return records

    async def execute_many(self, query: Query, rows: Sequence[Params]) -> None:
        sql, arrange = query.compiled("postgresql")
        await self._connection.executemany(sql, [arrange(row) for row in rows])


class Postgres:
    def __init__(self, url: str, size: int = 6) -> None:
        self._url = url
        self._pool: Any = None
        self._size = size

    async def _acquire(self) -> Any:
        if self._pool is None:
            self._pool = await asyncpg.create_pool(
                self._url,
                min_size=0,
                max_size=self._size,
                reset=_keep_session,
                server_settings=_SESSION,
                timeout=5,
                command_timeout=60,
                statement_cache_size=500,
            )
        return await self._pool.acquire()

    @asynccontextmanager
    async def _borrow(self) -> AsyncIterator[Any]:
        try:
            connection = await self._acquire()
            try:
                yield connection
            finally:
                await self._pool.release(connection)
        except _FAILURES as error:
            raise _translate(error) from None

    async def fetch(self, query: Query, params: Params) -> Sequence[Record]:
        async with self._borrow() as connection:
            return await _Connection(connection).fetch(query, params)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        committing = None
        try:
            async with self._borrow() as connection:
                try:
                    await connection.execute("BEGIN")
                    number = await connection.fetchval("SELECT pg_current_xact_id()")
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
        """The connection broke during COMMIT. To guess would either repeat a step or lose one, so ask."""
        while True:
            try:
                async with self._borrow() as connection:
                    status = await connection.fetchval("SELECT pg_xact_status($1)", number)
                if status != "in progress":
                    return bool(status == "committed")
            except asyncpg.InvalidParameterValueError:
                return False  # The server crashed before the transaction's number reached its log.
            except Unavailable:
                pass
            await asyncio.sleep(0.2)

    async def close(self) -> None:
        if self._pool is not None:
            self._pool.terminate()


async def _keep_session(_connection: Any) -> None:
    """Covey leaves no state on a connection, so asyncpg's reset would be a wasted round trip."""


async def _abandon(connection: Any) -> None:
    try:
        await connection.execute("ROLLBACK", timeout=2)
    except _FAILURES:
        with suppress(*_FAILURES):
            connection.terminate()
