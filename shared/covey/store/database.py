"""What the store needs from a database. `postgres.py` and `sqlite.py` provide it."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol

from covey.errors import CoveyError
from covey.store.sql import Params, Query

Record = Any
"""A row, readable by position and by column name."""


class Unavailable(CoveyError):
    """The database cannot serve now. Nothing was written, and the same work may succeed later."""


class Contended(Unavailable):
    """The transaction lost a deadlock, and can run again at once."""


class Duplicate(CoveyError):
    """A row broke a unique index."""


class Connection(Protocol):
    async def fetch(self, query: Query, params: Params) -> Sequence[Record]: ...
    async def execute_many(self, query: Query, rows: Sequence[Params]) -> None: ...


class Database(Protocol):
    async def fetch(self, query: Query, params: Params) -> Sequence[Record]:
        """One statement, outside any transaction."""

    def transaction(self) -> AbstractAsyncContextManager[Connection]:
        """Committed if and only if it exits without an error."""

    async def close(self) -> None: ...


def open_database(location: str | Path) -> Database:
    """A PostgreSQL URL or a SQLite file. Connections are made on first use."""
    if isinstance(location, Path):
        from covey.store.sqlite import Sqlite

        return Sqlite(location)
    from covey.store.postgres import Postgres

    return Postgres(location)
