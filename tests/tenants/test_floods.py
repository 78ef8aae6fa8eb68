"""One tenant sends far more than the workers can take."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import pytest

from covey import ApiError
from covey.config.tenants import TenantConfig
from covey.store import Store, backlog, claims, endings, schema
from covey.store.shares import Shares
from covey.store.submissions import submit_run
from tests.conftest import BOTH
from tests.harness.project import PRICE, Hold
from tests.harness.runs import NEW
from tests.harness.waiting import until
from tests.store.conftest import location  # noqa: F401
from tests.tenants.conftest import Tenant, refusal

CAP = 8


def config(model):
    return f"""
[models.main]
model = "openai-chat:main"
base_url = "{model.url}"
{PRICE}

[agents.default]
model = "main"
tenants = ["*"]

[tenants."*"]
max_published = {CAP}

[tenants.small]
max_backlog = 12
"""


def in_redis(redis):
    return sum(redis.client.llen(key) for key in redis.client.keys("covey.default*"))


def prompts(model):
    return [request.prompt for request in model.requests]


@pytest.mark.parametrize("kind", BOTH)
def test_a_flood_keeps_its_order_and_another_tenant_waits_behind_no_more_than_the_cap(deploy, kind, model):
    deployment, hold = deploy(kind, config(model)), Hold()
    deployment.start("--concurrency", 1)
    loud, quiet = Tenant(deployment, "loud").client, Tenant(deployment, "quiet").client
    model.script = lambda _: hold.then("ok")
    flood = [loud.submit(f"flood {n}") for n in range(40)]
    urgent, modest = loud.submit("urgent", priority="high"), quiet.submit("modest")
    until(lambda: model.requests)
    hold.release()
    assert {loud.wait(run.id).output for run in (*flood, urgent)} | {quiet.wait(modest.id).output} == {"ok"}
    assert [prompt for prompt in prompts(model) if "flood" in prompt] == [run.input for run in flood]
    assert prompts(model).index("urgent") <= 1
    assert prompts(model).index("modest") <= 1 + CAP + 1


def test_a_tenant_that_always_has_urgent_runs_does_not_shut_out_anothers_batch(deploy, model):
    deployment, hold = deploy(config=config(model).replace(f"= {CAP}", "= 500")), Hold()
    deployment.start("--concurrency", 4)
    loud, quiet = Tenant(deployment, "loud").client, Tenant(deployment, "quiet").client

    async def slowly(_):
        await asyncio.sleep(0.02)
        return await hold.then("ok")

    model.script = slowly
    # Its window is always refilled, and never reaches the cap.
    flood = loud.submit_batch(["flood"] * 100_000, priority="high", max_concurrency=30)
    until(lambda: len(model.requests) == 4)
    batch = quiet.submit_batch(["modest"] * 5)
    hold.release()
    assert quiet.wait_batch(batch.id, timeout=30).status == "completed"
    assert loud.cancel_batch(flood.id).counts["succeeded"] < 2000


def test_redis_holds_no_more_than_the_cap_and_every_run_ends_once_though_it_is_emptied_and_a_worker_dies(
    deploy, redis, model
):
    deployment, hold = deploy(config=config(model)), Hold()
    deployment.start(workers=0)
    loud = Tenant(deployment, "loud").client
    runs = [loud.submit(f"run {n}") for n in range(30)]
    batch = loud.submit_batch([f"row {n}" for n in range(30)], priority="normal")
    until(lambda: in_redis(redis) == CAP)
    for run in runs[:CAP] * 3:  # Neither a cancel nor a retry makes room while the message is still there.
        loud.retry(loud.cancel(run.id).id)
    loud.submit("sentinel", priority="low")
    until(lambda: redis.client.llen("covey.default:2"))
    assert in_redis(redis) == CAP + 1

    redis.restart(empty=True)
    model.script = lambda _: hold.then("ok")
    doomed = deployment.start_worker("--concurrency", 2)
    until(lambda: len(model.requests) == 2)
    doomed.end()
    hold.release()
    for _ in range(2):
        deployment.start_worker("--concurrency", 2)
    depths = []
    until(lambda: depths.append(redis.client.llen("covey.default:1")) or loud.batch(batch.id).status == "completed")
    assert {loud.wait(run.id).output for run in runs} == {"ok"}
    until(lambda: "sentinel" in prompts(model))
    assert (len(set(prompts(model))), len(model.requests)) == (61, 61 + 2)
    assert max(depths) <= 2 * CAP


@pytest.mark.parametrize("kind", BOTH)
def test_past_its_backlog_a_tenant_gets_a_429_and_others_do_not(deploy, kind, model):
    deployment, hold = deploy(kind, config(model)), Hold()
    deployment.start("--concurrency", 1)
    small, other = Tenant(deployment, "small"), Tenant(deployment, "other").client
    model.script = lambda _: hold.then("ok")
    session, cancelled = small.client.create_session().id, small.client.submit("go", start_at="2030-01-01T00:00:00Z")
    small.client.cancel(cancelled.id)
    other.submit("holds the slot")
    until(lambda: model.requests)
    accepted = []
    with pytest.raises(ApiError, match="has 12 runs that wait"):
        for number in range(14):
            accepted.append(small.client.submit("go", idempotency_key=str(number)))
    assert len(accepted) == 12
    for path, body in [
        ("/v1/runs", {"input": "go"}),
        ("/v1/runs", {"input": "go", "session_id": session}),
        ("/v1/batches", {"inputs": ["go"]}),
        (f"/v1/runs/{cancelled.id}/retry", None),
    ]:
        response = small.http.post(path, json=body)
        assert (*refusal(response), response.headers["retry-after"]) == (429, "backlog_full", "5"), path
    assert small.client.submit("go", idempotency_key="0").id == accepted[0].id
    assert (small.client.session(session).turns, other.submit("go").status) == (0, "queued")
    hold.release()
    assert {small.client.wait(run.id).output for run in accepted} == {"ok"}
    assert small.client.run("go").output == "ok"


def test_runs_that_wait_for_a_rate_limit_are_backlog_too(deploy, model):
    deployment = deploy(config=config(model).replace(PRICE, f"{PRICE}\nrpm = 1"))
    deployment.start()
    small = Tenant(deployment, "small")
    small.client.run("go")
    for _ in range(12):
        run = small.client.submit("go")
        until(lambda run=run: small.client.get(run.id).waits)
    assert refusal(small.http.post("/v1/runs", json={"input": "go"})) == (429, "backlog_full")


def test_a_server_for_one_command_is_not_held_up_by_runs_that_it_leaves_alone(deploy, model):
    deployment = deploy("sqlite", config(model))
    deployment.start("--concurrency", 1)
    model.script = lambda _: Hold().then("never")
    left = [deployment.client.submit(f"left {n}") for n in range(CAP + 5)]
    until(lambda: model.requests)
    deployment.api.end()
    model.script = lambda _: "ok"
    assert deployment.command("run", "mine").stdout == "ok\n"
    assert deployment.command("runs", "show", left[-1].id, "--follow").stdout == "ok\n"
    assert prompts(model) == ["left 0", "mine", left[-1].input]


async def test_workers_that_release_side_by_side_fill_the_room_once(location):  # noqa: F811
    sent = []

    def process():
        shares = Shares({"*": TenantConfig(max_published=CAP)})
        return Store(location, lambda effects: sent.extend(d.run_id for d in effects.dispatches), shares=shares), shares

    (store, shares), (other, its_shares) = process(), process()
    async with aclosing(store), aclosing(other):
        await schema.migrate(store)
        ids = await asyncio.gather(*(submit_run(store, replace(NEW, input=str(n))) for n in range(5 * CAP)))
        for rounds in range(1, 4):
            assert sent == ids[: rounds * CAP]
            await endings.cancel_run(store, "default", sent[-1], None)
            await asyncio.gather(*(claims.claim_run(store, run_id, "w") for run_id in sent[-CAP:]))
            both = [(store, shares), (other, its_shares)] * 3
            await asyncio.gather(*(backlog.release(*each, ["default"], None) for each in both))
