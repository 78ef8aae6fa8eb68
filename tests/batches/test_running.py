import signal
from collections import Counter
from decimal import Decimal

import pytest

from covey import ApiError
from covey.testing import Call, Failure, Reply, Tokens
from tests.harness.project import Hold, bill, fan_out
from tests.harness.waiting import until

ADD = Call("add", {"a": 1, "b": 2})
TEN_CENTS = Tokens(1, 1000)


def rows(count):
    return [str(n) for n in range(count)]


def counts(batch):
    return {status.value: count for status, count in batch.counts.items() if count}


def asked(model):
    return Counter(request.prompt for request in model.requests)


def test_only_the_window_runs_and_pause_and_resume_lose_nothing(covey, model):
    hold, client = Hold(), covey.client
    model.script = lambda request: hold.then(request.prompt)
    batch = client.submit_batch(rows(20), max_concurrency=4)
    until(lambda: len(model.requests) == 4)
    assert counts(client.pause_batch(batch.id)) == {"running": 4, "queued": 16}
    assert [row.status for row in client.results(batch.id)] == ["running"] * 4 + ["queued"] * 16
    hold.release()
    until(lambda: client.batch(batch.id).done == 4)
    assert (client.run("alone").status, client.batch(batch.id).status, len(model.requests)) == (
        "succeeded",
        "paused",
        5,
    )
    client.resume_batch(batch.id)
    batch = client.wait_batch(batch.id)
    assert (batch.status, counts(batch), set(asked(model).values())) == ("completed", {"succeeded": 20}, {1})
    assert [row.output for row in client.results(batch.id)] == rows(20)


def test_a_sample_projects_the_whole_and_is_not_paid_for_twice(covey, model):
    model.script, client = lambda _: Reply("ok", tokens=TEN_CENTS, delay=0.05), covey.client
    batch = client.wait_batch(client.submit_batch(rows(40), agent="dear", limit=4, max_concurrency=10).id)
    assert (batch.status, batch.total, batch.rows, batch.projection.cost_usd) == ("completed", 4, 40, 4)
    assert batch.projection.duration_s >= 0.2
    assert len(list(client.results(batch.id))) == 4
    client.set_batch_budget(batch.id, 3)
    client.extend_batch(batch.id)
    batch = client.wait_batch(batch.id)
    assert (batch.status, batch.cost_usd, batch.done, batch.projection) == ("waiting", 3, 30, None)
    assert [wait.kind for wait in batch.waits] == ["budget"]
    client.set_batch_budget(batch.id, 4)
    batch = client.wait_batch(batch.id)
    assert (batch.status, batch.cost_usd, len(model.requests)) == ("completed", 4, 40)


def test_a_batch_uses_nearly_all_of_its_cap_and_subagents_count(covey, model):
    def script(request):
        call = request.prompt != "child" and not request.turn
        return Reply(None if call else "ok", [fan_out("child")] * call, Tokens(1, 170))

    model.script = script
    batch = covey.client.submit_batch(rows(200), agent="dear", budget_usd=3, max_concurrency=50)
    batch = covey.client.wait_batch(batch.id)
    assert batch.status == "waiting"
    assert Decimal("2.9") <= batch.cost_usd == Decimal("0.017") * len(model.requests) <= 3
    assert sum(row.cost_usd for row in covey.client.results(batch.id)) == batch.cost_usd


def test_a_row_at_its_own_cap_fails_alone(covey, model):
    model.script = lambda request: Reply(*(("ok", []) if request.prompt != "1" else (None, [ADD])), TEN_CENTS)
    batch = covey.client.submit_batch(rows(3), agent="dear", row_budget_usd="0.25", budget_usd=5)
    assert covey.client.wait_batch(batch.id).status == "completed"
    endings = [(row.error and row.error.code, str(row.cost_usd)) for row in covey.client.results(batch.id)]
    assert endings == [(None, "0.1"), ("budget_exceeded", "0.2"), (None, "0.1")]


@pytest.mark.parametrize(
    ("failure", "code"), [(Failure(401), "model_auth"), (Failure(429, code="insufficient_quota"), "quota_exceeded")]
)
def test_an_outage_pauses_the_batch_and_resuming_redoes_the_rows_that_it_failed(covey, model, failure, code):
    model.script, client = lambda request: Failure(400) if request.prompt == "0" else failure, covey.client
    batch = client.wait_batch(client.submit_batch(rows(60), max_concurrency=3).id)
    assert (batch.status, batch.pause_reason.code) == ("paused", code)
    assert "scripted failure" in batch.pause_reason.message
    until(lambda: not client.batch(batch.id).counts["running"])
    assert len(model.requests) <= 9
    model.script = lambda _: "ok"
    client.resume_batch(batch.id)
    batch = client.wait_batch(batch.id)
    assert (batch.status, batch.pause_reason, counts(batch)) == ("completed", None, {"succeeded": 59, "failed": 1})


def test_many_quick_failures_do_not_pause_a_batch_but_nothing_else_does(covey, model):
    model.script, client = lambda r: Failure(400) if int(r.prompt) % 2 else Reply("ok", delay=0.2), covey.client
    batch = client.wait_batch(client.submit_batch(rows(200), max_concurrency=60).id)
    assert (batch.status, counts(batch)) == ("completed", {"succeeded": 100, "failed": 100})
    model.script = lambda _: Failure(400)
    batch = client.wait_batch(client.submit_batch(rows(200), max_concurrency=5).id)
    assert (batch.status, batch.pause_reason.code, batch.done < 60) == ("paused", "model_rejected", True)


def test_retry_continues_failed_rows_and_starts_named_ones_over_on_a_new_template(covey, model):
    model.script = lambda r: ADD if not r.turn else Failure(400) if r.prompt == "old b" else f"re: {r.prompt}"
    client, table = covey.client, [{"id": key, "text": key} for key in "abc"]
    batch = client.wait_batch(client.submit_batch(table, template="old {text}").id)
    failed = next(client.results(batch.id, "failed"))
    with pytest.raises(ApiError, match="through the batch"):
        client.retry(failed.run_id)
    model.script = lambda request: f"re: {request.prompt}"
    client.retry_batch(batch.id)
    assert counts(client.wait_batch(batch.id)) == {"succeeded": 3}
    assert (asked(model)["old b"], model.requests[-1].results) == (3, ["3"])
    for options, words in [
        ({"ids": ["a"]}, "use `fresh`"),
        ({"ids": ["z"]}, "id 'z'"),
        ({"template": "{y}"}, "column"),
    ]:
        with pytest.raises(ApiError, match=words):
            client.retry_batch(batch.id, **options)
    client.retry_batch(batch.id, ids=["c", "a"], template="new {text}")
    batch, results = client.wait_batch(batch.id), list(client.results(batch.id))
    assert [row.output for row in results] == ["re: new a", "re: old b", "re: new c"]
    assert (counts(batch), results[1].run_id) == ({"succeeded": 3}, failed.run_id)
    assert sum(row.cost_usd for row in results) == batch.cost_usd == bill(model)


def test_cancel_keeps_results_and_a_retry_by_id_starts_no_other_row(covey, model):
    hold, client = Hold(), covey.client
    model.script = lambda request: "ok" if request.prompt in "01" else hold.then("late")
    batch = client.submit_batch(rows(3000), max_concurrency=2)
    until(lambda: len(model.requests) == 4)
    batch = client.cancel_batch(batch.id)
    assert (batch.status, counts(batch), batch.cost_complete) == (
        "cancelled",
        {"succeeded": 2, "cancelled": 2998},
        False,
    )
    with pytest.raises(ApiError, match="was cancelled"):
        client.resume_batch(batch.id)
    hold.release()
    client.retry_batch(batch.id, ids=["3", "2999"])
    batch = client.wait_batch(batch.id)
    assert (batch.status, counts(batch)) == ("completed", {"succeeded": 4, "cancelled": 2996})
    assert Counter(row.status for row in client.results(batch.id)) == counts(batch)


def test_retrying_a_cancelled_batch_runs_all_that_is_left(covey, model):
    hold, client = Hold(), covey.client
    model.script = lambda _: hold.then("ok")
    batch = client.cancel_batch(client.submit_batch(rows(12), max_concurrency=2).id)
    hold.release()
    client.retry_batch(batch.id)
    assert counts(client.wait_batch(batch.id)) == {"succeeded": 12}


def test_a_batch_outlives_its_workers_and_redis_and_a_single_run_takes_the_next_slot(deploy, redis, model):
    hold, deployment = Hold(), deploy()
    [worker] = deployment.start("--concurrency", 2)
    model.script, client = lambda _: hold.then("ok"), deployment.client
    batch = client.submit_batch(rows(150), max_concurrency=20)
    until(lambda: len(model.requests) == 2)
    single = client.submit("single")
    client.pause_batch(batch.id)
    hold.release()
    until(lambda: counts(client.batch(batch.id)) == {"succeeded": 2, "waiting": 18, "queued": 130})
    assert (client.wait(single.id).status, model.requests[2].prompt, len(model.requests)) == ("succeeded", "single", 3)
    client.resume_batch(batch.id)
    until(lambda: len(model.requests) > 30)
    worker.end(signal.SIGKILL)
    redis.restart(empty=True)
    deployment.start_worker()
    assert counts(client.wait_batch(batch.id)) == {"succeeded": 150}
    assert len(model.requests) <= 153
