"""Connections to PostgreSQL, and what their failures mean."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode

import asyncpg

from covey.errors import ConfigError
from covey.redaction import describe, diagnostic
from covey.store.database import Contended, Duplicate, Unavailable

_SESSION = {
    "application_name": "covey",
    # A frozen process must lose its row locks before its lease ends, or nobody could take its runs over.
    "idle_in_transaction_session_timeout": "5s",
    # Writes are planned once. A scan that was cheap while a table was small would stay until its next ANALYZE.
    "enable_seqscan": "off",
    # A join over a range of paths would copy the whole index of subagents, and search that for each parent.
    "enable_material": "off",
    "jit": "off",
}
# SQLSTATE classes: connection, read-only standby or idle timeout, login, no database, resources, shutdown, I/O.
_TEMPORARY = ("08", "25", "28", "3D", "53", "55", "57", "58")
FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_IDLE_SECONDS = 200
"""A firewall may silently drop a connection that has been idle for four minutes."""


def _translate(error: Exception) -> Exception:
    state = getattr(error, "sqlstate", None) or ""
    if state == "23505":
        return Duplicate(error.constraint_name)  # type: ignore[attr-defined]
    if state.startswith("40"):
        return Contended(describe(error))
    if state.startswith(_TEMPORARY) or not state:
        return Unavailable(f"PostgreSQL is not available: {describe(error)}")
    return error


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


class Pool:
    def __init__(self, url: str, size: int, session: dict[str, str]) -> None:
        self._pool = asyncpg.create_pool(
            min_size=0,
            max_size=size,
            reset=_keep_session,
            max_inactive_connection_lifetime=_IDLE_SECONDS,
            **_options(url, session),
        )

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Any]:
        try:
            connection = await _connected((await self._pool).acquire())
            try:
                yield connection
            except BaseException as error:
                with suppress(*FAILURES):
                    if isinstance(error, asyncpg.ReadOnlySQLTransactionError):  # It is no longer the primary.
                        connection.terminate()
                    # A query that was given up on is cancelled first. On a silent connection that takes a minute.
                    await self._pool.release(connection, timeout=1)
                raise
            await self._pool.release(connection)
        except FAILURES as error:
            raise _translate(error) from None

    async def close(self) -> None:
        (await self._pool).terminate()


class Line:
    """One connection, taken in turns. To borrow from a pool costs about as much as a statement."""

    def __init__(self, url: str, setup: str | None = None) -> None:
        self._options, self._setup = _options(url, {}), setup
        self._connection: Any = None
        self._good_until = 0.0
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Any]:
        async with self._turn:
            try:
                if self._good_until < time.monotonic() or self._connection.is_closed():
                    await self._connect()
                self._good_until = time.monotonic() + _IDLE_SECONDS
                yield self._connection
            except FAILURES as error:
                if type(failure := _translate(error)) is Unavailable:  # After a failover, the address leads elsewhere.
                    await self.close()
                raise failure from None

    async def _connect(self) -> None:
        await self.close()
        self._connection = await _connected(asyncpg.connect(**self._options))
        if self._setup:
            await self._connection.execute(self._setup)

    async def close(self) -> None:
        self._good_until = 0
        if self._connection:
            self._connection.terminate()


def _options(url: str, session: dict[str, str]) -> dict[str, Any]:
    timeouts = {"timeout": 5, "command_timeout": 60}
    return {"dsn": for_asyncpg(url), "server_settings": _SESSION | session, "statement_cache_size": 500, **timeouts}


async def _connected(connecting: Awaitable[Any]) -> Any:
    try:
        return await connecting
    except ssl.SSLError:  # A refused certificate is a `ValueError` too.
        raise
    except (ValueError, asyncpg.UndefinedObjectError, asyncpg.InvalidParameterValueError) as error:
        # A `ValueError` may quote a part of a password that was not percent-encoded.
        cause = error if isinstance(error, asyncpg.PostgresError | asyncpg.InterfaceError) else "it is malformed"
        raise ConfigError(f"COVEY_DATABASE_URL cannot be used: {diagnostic(str(cause))}") from None


async def _keep_session(_connection: Any) -> None:
    """Covey leaves no state on a connection, so asyncpg's reset would be a wasted round trip."""
