import asyncio
import time
from contextlib import aclosing

import pytest
from sqlalchemy import select

from covey import ApiError
from covey.config.automation import RetentionConfig
from covey.store import Store, claims, retention, tables, trash
from covey.store.sql import Query
from covey.testing import Call
from covey.types.sessions import Source
from tests.automation.conftest import config
from tests.conftest import BOTH
from tests.harness.project import fan_out
from tests.harness.runs import claimed, runs_where
from tests.harness.waiting import until

RULES = """
[retention.manual]
max_age = "1ms"
[retention.cron]
max_count = 2
[retention.batch]
max_count = 1
"""


def exists(get, thing):
    try:
        return bool(get(thing.id))
    except ApiError as error:
        assert error.status == 404
        return False


def owners(covey):
    """By table, the runs that have rows in it."""

    async def read():
        columns = [tables.runs.c.id, tables.private_definitions.c.job_id, tables.groups.c.parent_id]
        columns += [each.c.run_id for each in (tables.journal, tables.outputs, tables.waits)]
        async with aclosing(Store(covey.database_url or covey.folder / ".covey/covey.db")) as store:
            return {c.table.name: {row[0] for row in await store.fetch(Query(select(c)))} for c in columns}

    return asyncio.run(read())


@pytest.mark.parametrize("kind", BOTH)
def test_retention_is_off_until_configured_and_then_spares_what_it_should(deploy, model, kind):
    covey = deploy(kind, config(model.url))
    [worker] = covey.start()
    client, big = covey.client, Call("repeat", {"text": "x", "times": 60_000})
    moves = {"tree": fan_out("big", "leaf"), "big": big}
    model.script = lambda request: "ok" if request.turn else moves.get(request.prompt, "ok")
    plain, pinned, ext, busy = (
        client.create_session(**options) for options in ({}, {"pinned": True}, {"source": "ext"}, {"agent": "careful"})
    )
    own = {"output_schema": {"title": "private"}}
    doomed = [client.run("tree", budget_usd=5, **own), client.run("tree", session_id=plain.id, **own)]
    kept = [client.run("hi", session_id=each.id) for each in (pinned, ext, busy)]
    kept += [client.run("big", session_id=busy.id), client.run("big", agent="careful")]
    for name, session in (("diary", "continue"), ("daily", "new")):
        client.set_schedule(name, "0 0 29 2 *", "hi", session=session)
    fired = [client.wait(client.run_schedule(name).run_id) for name in ("diary", *["daily"] * 3)]
    doomed, kept = [*doomed, fired.pop(1)], [*kept, *fired]
    old, new = (client.wait_batch(client.submit_batch([text], **own).id) for text in ("tree", "hi"))
    kept_ids = {new.id} | {run.id for run in kept} | {row.run_id for row in client.results(new.id)}
    costs = client.costs(group_by="agent")

    def restart():
        nonlocal worker
        worker.end(15)
        worker = covey.start_worker()

    restart()
    assert all(exists(client.get, run) for run in doomed) and all(owners(covey).values())
    (covey.folder / "covey.toml").write_text(config(model.url, RULES))
    restart()
    until(lambda: set().union(*owners(covey).values()) == kept_ids, "only what is spared to be left")
    assert [exists(client.session, each) for each in (plain, pinned, ext, busy)] == [False, True, True, True]
    assert ([exists(client.batch, each) for each in (old, new)], client.costs(group_by="agent")) == (
        [False, True],
        costs,
    )
    client.approve(kept[3].waits[0].id)
    assert client.wait(kept[3].id).status == "succeeded"
    assert "Traceback" not in covey.logs and "held up" not in covey.logs


async def test_sweeps_side_by_side_keep_the_newest_over_several_batches(store):
    async def finished():
        await claims.finish_run(store, claim := await claimed(store), claims.Progress())
        return claim.run_id

    await asyncio.gather(*(finished() for _ in range(700)))
    newest = [await finished() for _ in range(3)][::-1]
    await retention.apply_retention(store, {Source.MANUAL: RetentionConfig(max_age=time.time() // 2)})
    assert len(await runs_where(store)) == 703
    rules = {Source.MANUAL: RetentionConfig(max_count=3)}
    await asyncio.gather(*(retention.apply_retention(store, rules) for _ in range(2)))
    assert [run.id for run in await runs_where(store)] == newest
    assert [await trash.empty_trash(store) for _ in range(3)] == [True, True, False]
