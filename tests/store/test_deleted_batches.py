import pytest

from covey import ApiError
from covey.definition import Definition
from covey.store import trash
from covey.store.batches import controls, intake, retries
from covey.store.batches.plans import Plan
from covey.store.sql import Query
from covey.store.tables import private_definitions, runs
from covey.types import RunRequest

PLAN = Plan(
    asked=RunRequest(input="{text}"),
    columns=["text"],
    labelled=False,
    output_fields=[None],
    agent_digest="",
    definition_text=Definition().changed(goal="theirs").json_text,
    queue="default",
    **dict.fromkeys(["timeout", "row_budget_usd", "finish_by"]),
)


async def loaded(store):
    batch_id = await intake.begin(store, "default", None, "content", PLAN)
    await intake.add_rows(store, batch_id, [intake.NewRow(1, None, '["go"]', None)])
    return batch_id


async def test_a_retry_that_comes_just_after_the_deletion_starts_nothing_and_no_plan_is_left(store):
    abandoned, batch_id = await loaded(store), await loaded(store)
    await intake.discard(store, abandoned)
    await intake.start(store, batch_id, intake.Launch(None, None, None, None, "fingerprint", False))
    await controls.cancel(store, batch_id)
    assert await store.write(lambda tx: trash.discard_batch(tx, batch_id))
    with pytest.raises(ApiError, match="There is no batch"):
        await retries.retry_rows(store, batch_id, None, None, again=False)
    assert [row["status"] for row in await store.fetch(Query(runs.select()))] == ["cancelled"]
    while await trash.empty_trash(store):
        pass
    assert await store.fetch(Query(private_definitions.select())) == []
