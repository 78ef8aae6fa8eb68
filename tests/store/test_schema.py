from contextlib import aclosing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from covey.errors import ConfigError
from covey.store import Store, schema
from covey.store.sql import Query
from covey.store.tables import Row


async def test_the_migrations_build_the_declared_schema(store):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        return compare_metadata(context, Row.metadata)

    assert await schema.with_connection(store.location, differences) == []
    assert ScriptDirectory.from_config(schema.alembic_config(None)).get_current_head() == schema.REVISION


async def test_a_missing_or_newer_schema_is_refused_with_what_to_do(location):
    async with aclosing(Store(location)) as store:
        with pytest.raises(ConfigError, match="covey migrate"):
            await schema.require_schema(store)
        await schema.migrate(store)
        await store.write(lambda tx: tx.fetch(Query(text("UPDATE covey_version SET version_num = '9999'"))))
        with pytest.raises(ConfigError, match="Upgrade Covey"):
            await schema.migrate(store)


def test_migrate_is_safe_twice_at_once(deploy, postgres):
    deployment, url = deploy(), postgres.new_database()
    both = [deployment.spawn("migrate", COVEY_DATABASE_URL=url) for _ in range(2)]
    assert [process.wait(60) for process in both] == [0, 0]
    assert postgres.sql(url, "SELECT * FROM covey_version") == schema.REVISION
