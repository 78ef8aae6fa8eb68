"""PostgreSQL through asyncpg."""

import asyncio
import itertools
import os
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode

import asyncpg

from covey.errors import ConfigError
from covey.ids import new_id
from covey.redaction import describe, diagnostic
from covey.store import writers
from covey.store.database import Connection, Contended, Duplicate, Record, Unavailable
from covey.store.sql import Params, Query

_SESSION = {
    "application_name": "covey",
    # A frozen process must lose its row locks before its lease ends, or nobody could take its runs over.
    "idle_in_transaction_session_timeout": "5s",
    # Writes are planned once. A scan that was cheap while a table was small would stay until its next ANALYZE.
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
        if len(rows) == 1:
            await self._connection.fetch(sql, *arrange(rows[0]))
        else:
            await self._connection.executemany(sql, [arrange(row) for row in rows])


def for_asyncpg(url: str) -> str:
    """Without the libpq options that asyncpg would take for server settings. Covey has its own timeouts."""
    base, _, query = url.partition("?")
    options = parse_qsl(query)
    if ("channel_binding", "require") in options:
        raise ConfigError("COVEY_DATABASE_URL: channel_binding=require is not supported. Use sslmode=verify-full.")
    if ("sslrootcert", "system") in options:  # As in libpq. asyncpg would take it for a file's name.
        bundle = ssl.get_default_verify_paths().cafile or "system"
        options = list((dict(options) | {"sslrootcert": bundle, "sslmode": "verify-full"}).items())
    for name, path in options:
        if name in ("sslrootcert", "sslcert", "sslkey", "sslcrl") and not os.access(path, os.R_OK):
            raise ConfigError(f"COVEY_DATABASE_URL: its {name}, {path}, cannot be read.")
    kept = [pair for pair in options if not pair[0].startswith(("connect_timeout", "channel_binding", "keepalives"))]
    return f"{base}?{urlencode(kept)}" if kept else base


class _Pool:
    def __init__(self, url: str, size: int, session: dict[str, str], init: Any = None) -> None:
        self._pool = asyncpg.create_pool(
            for_asyncpg(url),
            min_size=0,
            max_size=size,
            init=init,
            reset=_keep_session,
            server_settings=_SESSION | session,
            timeout=5,
            command_timeout=60,
            statement_cache_size=500,
        )

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Any]:
        try:
            connection = await self._acquire()
            try:
                yield connection
            except BaseException:
                # A query that was given up on has to be cancelled first. On a silent connection that takes a minute.
                with suppress(*_FAILURES):
                    await self._pool.release(connection, timeout=1)
                raise
            await self._pool.release(connection)
        except _FAILURES as error:
            raise _translate(error) from None

    async def _acquire(self) -> Any:
        try:
            return await (await self._pool).acquire()
        except ssl.SSLError:  # A refused certificate is a `ValueError` too.
            raise
        except (ValueError, asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError) as error:
            # A `ValueError` may quote a part of a password that was not percent-encoded.
            cause = error if isinstance(error, asyncpg.PostgresError | asyncpg.InterfaceError) else "it is malformed"
            raise ConfigError(f"COVEY_DATABASE_URL cannot be used: {diagnostic(str(cause))}") from None

    async def close(self) -> None:
        (await self._pool).terminate()


class Postgres:
    def __init__(self, url: str) -> None:
        self._id, self._numbers = new_id("writer"), itertools.count(1)
        self._writer = _Pool(url, 1, {}, lambda connection: connection.execute(writers.PREPARE))
        # Reads take ranges and lists, for which a plan made without the values can be very bad.
        self._readers = _Pool(url, 5, {"plan_cache_mode": "force_custom_plan"})

    async def fetch(self, query: Query, params: Params) -> Sequence[Record]:
        async with self._readers.borrow() as connection:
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
        await self._writer.close()
        await self._readers.close()


async def _keep_session(_connection: Any) -> None:
    """Covey leaves no state on a connection, so asyncpg's reset would be a wasted round trip."""


async def _abandon(connection: Any) -> None:
    try:
        await connection.execute("ROLLBACK", timeout=2)
    except _FAILURES:
        with suppress(*_FAILURES):
            connection.terminate()
