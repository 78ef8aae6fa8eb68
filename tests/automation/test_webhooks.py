import asyncio

import pytest
from aiohttp import web

from covey.config import parse_config
from covey.errors import ConfigError
from covey.testing import Call, Failure
from tests.automation.conftest import config, one_kind, refusal, webhook
from tests.automation.receiver import SECRET, Receiver
from tests.conftest import BOTH
from tests.harness.mcp_remote import Remote, consent
from tests.harness.project import Hold, fan_out, steps
from tests.harness.waiting import until


def logged(covey, run, name, status):
    def find():
        return [d for d in covey.client.deliveries(webhook=name, status=status).data if d.data.get("run_id") == run.id]

    return until(find, f"a {status} delivery to {name}")[0]


def raised(covey, **data):
    """Those in the outbox, oldest first. They are there as soon as their cause is."""
    log = covey.client.deliveries(webhook="ops", limit=1000).data[::-1]
    return [each.type for each in log if data.items() <= each.data.items()]


def test_a_root_runs_end_is_signed_and_sent_with_the_run(covey, model, receiver):
    model.script = lambda request: fan_out("a") if (request.prompt, request.turn) == ("go", 0) else "é \0 done"
    run = covey.client.run("go", user="root-only")
    assert receiver.gets("run.succeeded", run_id=run.id)["run"] == run.model_dump(mode="json")
    [event], delivery = receiver.events("run.succeeded", run_id=run.id), logged(covey, run, "ops", "delivered")
    assert (event["id"], event["tenant"], raised(covey, user="root-only")) == (
        delivery.id,
        "default",
        ["run.succeeded"],
    )
    assert ([each.status_code for each in delivery.attempts], delivery.next_attempt_at) == ([204], None)
    model.script = lambda request: Failure(400)
    assert receiver.gets("run.failed", run_id=covey.client.run("go").id)["error"]["code"] == "model_rejected"


def test_a_batch_raises_its_own_events_and_none_for_its_rows(covey, model, receiver):
    done = covey.client.wait_batch(covey.client.submit_batch(["a", "b"], user="batcher").id)
    assert receiver.gets("batch.completed", batch_id=done.id)["batch"]["counts"]["succeeded"] == 2
    model.script = lambda request: Failure(401)
    broken = covey.client.submit_batch(["a"] * 50, user="batcher", max_concurrency=2)
    assert receiver.gets("batch.paused", batch_id=broken.id)["reason"]["code"] == "model_auth"
    covey.client.cancel_batch(broken.id)
    receiver.gets("batch.cancelled", batch_id=broken.id)
    assert raised(covey, user="batcher") == ["batch.completed", "batch.paused", "batch.cancelled"]


def test_a_wait_on_a_person_is_announced_with_what_is_needed_to_answer_it(covey, model, receiver):
    model.script = steps(Call("repeat", {"text": "a", "times": 2}))
    run = covey.client.submit("go", agent="careful", user="ana")
    wait = receiver.gets("wait.opened", run_id=run.id)
    assert (wait["kind"], wait["user"], wait["arguments"]) == ("approval", "ana", {"text": "a", "times": 2})
    covey.client.approve(wait["id"])
    assert receiver.gets("wait.closed", id=wait["id"])["outcome"] == "approved"


def test_a_failing_receiver_is_retried_given_up_and_redelivered_to_and_reruns_nothing(covey, model, receiver):
    async def redirect():
        return web.Response(status=307, headers={"location": "/elsewhere"})

    receiver.answers["flaky"], model.script = redirect, lambda request: Hold().then("never")
    run = covey.client.run("go", timeout="200ms")
    calls, failed = len(model.requests), logged(covey, run, "flaky", "failed")
    first, second = failed.attempts
    assert (first.status_code, first.error, (second.at - first.at).total_seconds() > 0.7) == (
        307,
        "It answered 307.",
        True,
    )
    del receiver.answers["flaky"]
    assert covey.client.redeliver(failed.id).status == "pending"
    assert logged(covey, run, "flaky", "delivered") == (mended := covey.client.delivery(failed.id))
    assert [attempt.status_code for attempt in mended.attempts] == [307, 307, 204]
    assert [event["id"] for event in receiver.events("run.timed_out", "flaky", run_id=run.id)] == [failed.id] * 3
    assert (len(receiver.events("run.timed_out", run_id=run.id)), receiver.received["elsewhere"]) == (1, [])
    assert (len(model.requests), covey.client.get(run.id).finished_at) == (calls, run.finished_at)


@one_kind
def test_a_receiver_may_ask_for_a_longer_pause(covey, model, receiver):
    async def busy():
        return web.Response(status=429, headers={"retry-after": "120"})

    receiver.answers["flaky"], model.script = busy, lambda request: Hold().then("never")
    delivery = logged(covey, covey.client.run("go", timeout="100ms"), "flaky", "pending")
    [attempt] = until(lambda: covey.client.delivery(delivery.id).attempts)
    del receiver.answers["flaky"]
    assert 120 <= (covey.client.delivery(delivery.id).next_attempt_at - attempt.at).total_seconds() < 150
    assert refusal(covey.client.redeliver, "msg_0").status == 404


def test_a_hanging_receiver_delays_no_other_and_gets_everything_after_a_crash(deploy, model):
    with Receiver() as receiver, Receiver() as absent, absent.down():
        tables = webhook("ops", receiver), webhook("stuck", receiver, "timeout = 2"), webhook("gone", absent)
        more = webhook("frozen", receiver, "timeout = 300"), webhook("acme", receiver, 'tenants = ["acme"]')
        covey = deploy(config=config(model.url, *tables, *more))
        [worker] = covey.start()
        receiver.answers["stuck"] = receiver.answers["frozen"] = lambda: asyncio.sleep(3600)
        runs = {covey.client.submit("go").id for _ in range(50)}
        until(lambda: len(receiver.received["ops"]) >= 50 and len(receiver.received["frozen"]) == 32)
        until(lambda: covey.client.deliveries(webhook="gone").data[-1].attempts)
        worker.end()
        del receiver.answers["stuck"]
        (covey.folder / "covey.toml").write_text(config(model.url, *tables[:2]))
        covey.api.end()
        covey.start_api()
        covey.start_worker()
        until(lambda: len(covey.client.deliveries(webhook="stuck", status="delivered").data) == 50)
        assert {event["data"]["run_id"] for event in receiver.received["stuck"]} == runs
        assert (len(model.requests), receiver.received["acme"]) == (50, [])
        refused = covey.client.deliveries(webhook="gone").data[-1]
        assert (refused.attempts[0].status_code, bool(refused.attempts[0].error)) == (None, True)
        assert refusal(covey.client.redeliver, refused.id).code == "webhook_removed"
        assert SECRET.removeprefix("whsec_") not in covey.logs


@pytest.mark.parametrize("kind", BOTH)
def test_one_event_per_user_and_server_has_a_link_that_outlives_the_runs(deploy, model, kind):
    with Receiver() as receiver, Remote() as remote:
        tables = f'[mcp.r]\nurl = "{remote.url}"\n[agents.linked]\nmodel = "main"\ntools = ["mcp:r"]'
        covey = deploy(kind, config(model.url, tables, webhook("ops", receiver)))
        covey.start(workers=0) if kind == "postgresql" else covey.start()
        if kind == "postgresql":
            unaware = covey.spawn("worker")
            assert (unaware.wait(), "COVEY_PUBLIC_URL" in unaware.log) == (2, True)
            covey.start_worker(COVEY_PUBLIC_URL=covey.url)
        model.script = steps(Call("r__read"))
        first = covey.client.run("go", agent="linked", user="ana")
        link = receiver.gets("connection.required", user="ana", server="r")["url"]
        covey.client.cancel(first.id)
        *anas, _ = [
            covey.client.wait(r.id)
            for r in [covey.client.submit("go", agent="linked", user=u) for u in ["ana"] * 8 + ["bo"]]
        ]
        assert [raised(covey, user=user).count("connection.required") for user in ("ana", "bo")] == [1, 1]
        assert "/connect/" not in covey.http.get("/v1/webhooks/deliveries").text + covey.logs
        assert "r is connected" in consent(link).text
        assert {covey.reaches(run, "succeeded").output for run in anas} == {'["called read"]'}
        for grant in remote.access.values():
            grant.revoked = True
        revoked = covey.client.run("go", agent="linked", user="ana")
        consent(receiver.gets("connection.required", run_id=revoked.id)["url"])
        covey.reaches(revoked, "succeeded")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (f'url = "ftp://x"\nsecret = "{SECRET}"', "url must look like"),
        ('url = "https://example.com"\nsecret = "hunter2"', "at least 16 bytes"),
        (f'url = "https://example.com"\nsecret = "{SECRET}"\nevents = ["run.done"]', "matches no event"),
        (f'url = "https://example.com"\nsecret = "{SECRET}"\nretry_for = "40d"', "retry_for"),
    ],
)
def test_a_webhook_that_cannot_work_is_refused_with_its_cause(tmp_path, lines, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        parse_config(f"[webhooks.ops]\n{lines}", tmp_path).webhooks["ops"].resolved("ops")
    assert "hunter2" not in str(caught.value)
