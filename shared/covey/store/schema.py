"""Brings a database to this release's schema, and checks that it is there."""

from pathlib import Path
from typing import Any

from sqlalchemy import column, select, table

from covey.errors import ConfigError
from covey.redaction import describe
from covey.store.database import Unavailable
from covey.store.sql import Query
from covey.store.store import Store

REVISION = "0001"
VERSION_TABLE = "covey_version"

_VERSION = Query(select(column("version_num")).select_from(table(VERSION_TABLE)))
_MIGRATION_LOCK = 0x636F766579


async def stored_revision(store: Store) -> str | None:
    try:
        rows = await store.fetch(_VERSION)
    except Unavailable:
        raise
    except Exception as error:
        if VERSION_TABLE not in str(error):
            raise
        return None
    return rows[0][0] if rows else None


async def require_schema(store: Store) -> None:
    revision = await stored_revision(store)
    if revision is not None and revision > REVISION:
        raise ConfigError(f"The database has schema {revision}, newer than this release's {REVISION}. Upgrade Covey.")
    if revision != REVISION:
        raise ConfigError("The database does not have this release's schema. Run `covey migrate`.")


async def migrate(store: Store) -> None:
    """Safe to run at any time, and twice at once."""
    if (await stored_revision(store) or "") < REVISION:
        from sqlalchemy.exc import DBAPIError

        try:
            await with_connection(store.location, _upgrade)
        except DBAPIError as error:
            raise ConfigError(f"The migration failed and changed nothing: {describe(error.orig or error)}") from None
    await require_schema(store)


async def with_connection(location: str | Path, use: Any) -> Any:
    """Call `use` with a SQLAlchemy connection, as Alembic needs one, inside a transaction."""
    from sqlalchemy import URL
    from sqlalchemy.ext.asyncio import create_async_engine

    if isinstance(location, Path):
        engine = create_async_engine(URL.create("sqlite+aiosqlite", database=str(location)))
        lock = "BEGIN IMMEDIATE"
    else:
        import asyncpg

        from covey.store.postgres_links import for_asyncpg

        engine = create_async_engine(
            "postgresql+asyncpg://", async_creator=lambda: asyncpg.connect(for_asyncpg(location))
        )
        lock = f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
    try:
        async with engine.begin() as connection:
            await connection.exec_driver_sql(lock)
            return await connection.run_sync(use)
    finally:
        await engine.dispose()


def alembic_config(connection: Any) -> Any:
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def _upgrade(connection: Any) -> None:
    from alembic import command

    command.upgrade(alembic_config(connection), "head")
