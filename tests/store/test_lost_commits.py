import asyncio
from contextlib import aclosing

import asyncpg
import pytest

from covey.journal import Note
from covey.store import Store, claims, schema
from covey.store.claims import Progress
from covey.store.submissions import submit_run
from tests.harness.runs import NEW, claimed, kinds
from tests.harness.services import Postgres


@pytest.mark.parametrize("delivered", [True, False])
async def test_a_step_is_applied_once_when_postgresql_crashes_at_its_commit_and_others_write_first(
    delivered, monkeypatch
):
    execute = asyncpg.Connection.execute

    async def crash_at_commit(connection, sql, **options):
        if sql != "COMMIT":
            return await execute(connection, sql, **options)
        monkeypatch.undo()
        if delivered:
            await execute(connection, sql)
        await asyncio.to_thread(postgres.stop)
        await asyncio.to_thread(postgres.start)
        for _ in range(3):  # If it never reached the log, one of these is given its transaction id.
            await submit_run(other, NEW)
        raise ConnectionResetError

    with Postgres() as postgres:
        url = postgres.new_database()
        async with aclosing(Store(url)) as store, aclosing(Store(url)) as other:
            await schema.migrate(store)
            claim = await claimed(store)
            monkeypatch.setattr(asyncpg.Connection, "execute", crash_at_commit)
            await claims.commit_progress(store, claim, Progress(notes=[Note("ext.step", "{}")]))
            assert postgres.sql(url, "SELECT count(*) FROM runs") == "4"
            assert await kinds(other, claim.run_id) == ["run.started", "ext.step"]
