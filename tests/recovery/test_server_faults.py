"""Redis, PostgreSQL and the API fail."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest

from covey import ApiError, Client, Run
from covey.config import AgentConfig
from covey.store import Store
from covey.store.submissions import NewRun, submit_run
from covey.testing import Call, Reply
from tests.harness.project import Hold, bill, fan_out, steps
from tests.harness.services import Postgres
from tests.harness.waiting import until


def test_every_accepted_run_finishes_when_redis_restarts_three_times_once_empty(deploy, redis, model):
    deployment = deploy()
    deployment.start("--concurrency", 5)
    hold = Hold()
    model.script = lambda _: hold.then("ok")
    runs = [deployment.client.submit(f"before {n}") for n in range(30)]
    until(lambda: len(model.requests) == 5)
    redis.restart(empty=False)
    redis.restart(empty=True)
    redis.stop()
    runs += [deployment.client.submit(f"while down {n}") for n in range(5)]
    assert deployment.http.get("/readyz").status_code == 503
    redis.start()
    runs += [deployment.client.submit(f"after {n}") for n in range(5)]
    until(
        lambda: (
            any(client["cmd"] == "brpop" for client in redis.client.client_list())
            or len(redis.client.keys("covey.*")) == 0
        )
    )
    assert deployment.client.wait(runs[-1].id, timeout=3).status == "queued"
    assert len(model.requests) == 5  # Celery's prefetch count began again, and the slots still hold.
    hold.release()
    assert [deployment.client.wait(run.id).output for run in runs] == ["ok"] * 40
    assert sorted(request.prompt for request in model.requests) == sorted(run.input for run in runs)
    assert "EMERGENCY DUMP" not in deployment.logs


def test_a_run_that_was_committed_but_never_published_finishes(deploy, model):
    deployment = deploy()
    deployment.start()

    async def accept_and_die():
        async with aclosing(Store(deployment.database_url)) as store:
            return await submit_run(
                store, NewRun("default", "a", AgentConfig(model="main").definition, "go", "default")
            )

    assert deployment.client.wait(asyncio.run(accept_and_die())).output == "ok"


def test_a_message_delivered_again_during_a_tool_means_one_tool_call_and_one_charge(deploy, redis, model, marks):
    deployment = deploy()
    deployment.start(workers=0)
    gate = marks()
    model.script = lambda request: steps(gate.call("gated"))(request) if request.prompt == "slow" else "ok"
    run = deployment.client.submit("slow")
    message = until(lambda: redis.client.lindex("covey.default:1", 0))
    assert json.loads(message)["headers"]["argsrepr"] == repr((run.id,))
    deployment.start_worker()
    until(lambda: gate.pids)
    redis.client.lpush("covey.default:1", message, message)
    behind = deployment.client.run("behind the duplicates")
    gate.open_gate()
    run = deployment.client.wait(run.id)
    assert (run.output, len(gate.pids), run.usage.model_calls) == ('["passed"]', 1, 2)
    assert run.cost_usd + behind.cost_usd == bill(model)


def test_a_long_backlog_is_not_published_twice(deploy, redis, model):
    deployment = deploy()
    deployment.start("--concurrency", 1)
    model.script = lambda _: Hold().then("never")
    runs = [deployment.client.submit("go") for _ in range(20)]
    assert deployment.client.wait(runs[-1].id, timeout=6).status == "queued"
    assert redis.client.llen("covey.default:1") == 19


def test_a_cancel_reaches_the_worker_and_the_waiter_without_redis(deploy, redis, model, marks):
    deployment = deploy()
    deployment.start("--concurrency", 1)
    model.script = lambda request: Hold().then("never") if request.prompt == "hang" else "ok"
    run = deployment.client.submit("hang")
    until(lambda: model.requests)
    redis.stop()
    assert deployment.client.cancel(run.id).status == "cancelled"
    redis.start()
    assert deployment.client.run("needs the slot").output == "ok"


def test_a_database_outage_longer_than_the_lease_repeats_nothing(deploy, model, marks):
    with Postgres() as postgres:
        deployment = deploy(postgres=postgres)
        deployment.start("--concurrency", 5, workers=2)
        effects, hold = marks(), Hold()
        model.script = lambda request: "ok" if request.turn else hold.then(effects.call("effect"))
        runs = [deployment.client.submit(f"run {n}") for n in range(9)]
        with ThreadPoolExecutor() as pool:
            polling = pool.submit(deployment.http.post, "/v1/runs?wait=30", json={"input": "long poll"})
            until(lambda: len(model.requests) == 10)
            postgres.stop()
        assert polling.result().status_code == 201  # It was accepted, so its caller must learn its id.
        runs.append(Run(**polling.result().json()))
        hold.release()
        with pytest.raises(ApiError) as refused:
            Client(deployment.url, deployment.api_key, retry_for=0).submit("during")  # Gives up after three seconds.
        assert (refused.value.status, refused.value.code, effects.pids) == (503, "unavailable", [])
        postgres.start()
        runs = [deployment.client.wait(run.id) for run in runs]
        assert [(run.output, run.cost_complete) for run in runs] == [("ok", True)] * 10
        assert (len(model.requests), len(effects.pids)) == (20, 10)
        assert [deployment.events(run, "run.requeued") for run in runs] == [[]] * 10


def test_an_event_stream_skips_nothing_across_a_kill_of_the_api(deploy, model):
    deployment = deploy()
    deployment.start()
    hold = Hold()
    model.script = lambda request: hold.then("ok") if request.turn else Call("add", {"a": 1, "b": 2})
    run, seen = deployment.client.submit("go"), []
    for event in deployment.client.events(run.id):
        seen.append(event)
        if event.type == "tool.finished":
            deployment.api.end()
            hold.release()
            deployment.start_api()
    assert [event.id for event in seen] == list(range(1, 7))


def test_trees_under_load_end_with_exact_costs_while_half_of_them_are_cancelled(deploy, model):
    deployment = deploy()
    deployment.start("--concurrency", 30, workers=2)

    def script(request):
        deep = request.prompt.count(".") == 2
        if deep or request.turn:
            return Reply("ok", delay=0.02)
        return fan_out(*(f"{request.prompt}.{n}" for n in range(4)), max_concurrency=3)

    model.script = script
    runs = [deployment.client.submit(f"tree{n}") for n in range(20)]
    for number, run in enumerate(runs[::2]):
        until(lambda n=number: len(model.requests) > 25 * n)
        deployment.client.cancel(run.id)
    for run in runs[1::2]:
        run = deployment.client.wait(run.id)
        assert (run.output, run.subagents, run.usage.model_calls, run.cost_complete) == ("ok", 20, 26, True)
    everything = deployment.client.runs(include_subagents=True, limit=1000).data
    assert all(run.status.final for run in everything)
    until(lambda: sum(deployment.client.get(run.id).cost_usd for run in runs) == deployment.client.costs()[0].cost_usd)
    assert "Traceback" not in deployment.logs
