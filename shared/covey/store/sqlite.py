"""SQLite through aiosqlite: one connection that writes, and one that reads beside it."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import aiosqlite

from covey.store.database import Connection, Duplicate, Record, Unavailable
from covey.store.sql import Params, Query

_TEMPORARY = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_NOTADB")


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name in ("SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY"):
            raise Duplicate(str(error)) from None
        if name.startswith(_TEMPORARY):
            raise Unavailable(f"SQLite is not available: {error}") from None
        raise


class _Connection:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: aiosqlite.Connection | None = None
        self._opening = asyncio.Lock()

    async def driver(self) -> aiosqlite.Connection:
        async with self._opening:
            if self._connection is None:
                self._connection = await aiosqlite.connect(self._path, isolation_level=None, timeout=5)
                self._connection.row_factory = sqlite3.Row
                await self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        return self._connection

    async def fetch(self, query: Query, params: Params) -> Sequence[Record]:
        sql, arrange = query.compiled("sqlite")
        return list(await (await self.driver()).execute_fetchall(sql, arrange(params)))

    async def execute_many(self, query: Query, rows: Sequence[Params]) -> None:
        sql, arrange = query.compiled("sqlite")
        await (await self.driver()).executemany(sql, [arrange(row) for row in rows])

    async def close(self) -> None:
        if self._connection is not None:
            await self._connection.close()


class Sqlite:
    def __init__(self, path: Path) -> None:
        self._reader = _Connection(path)
        self._writer = _Connection(path)
        self._writing = asyncio.Lock()

    async def fetch(self, query: Query, params: Params) -> Sequence[Record]:
        with _translated():
            return await self._reader.fetch(query, params)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self._writing:
            with _translated():
                driver = await self._writer.driver()
                try:
                    await driver.execute_fetchall("BEGIN IMMEDIATE")
                    yield self._writer
                    await driver.commit()
                except BaseException:
                    await driver.rollback()
                    raise

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()
