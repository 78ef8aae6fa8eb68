import asyncio
import json
import time
from decimal import Decimal
from email.utils import formatdate

import pytest
from aiohttp import web

from covey.testing import Call, Failure, Reply, Tokens
from tests.conftest import BOTH
from tests.harness.project import bill, steps
from tests.harness.waiting import until

PERSON = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}


def in_order(model, *answers):
    """Answers the nth request with the nth answer, whatever its turn."""
    model.script = lambda _: answers[min(len(model.requests), len(answers)) - 1]


def sse(*deltas):
    chunks = [{"id": "c", "created": 1, "model": "m", "choices": [{"index": 0, "delta": d}]} for d in deltas]
    return "".join(f"data: {json.dumps({**c, 'object': 'chat.completion.chunk'})}\n\n" for c in chunks).encode()


@pytest.mark.parametrize(
    ("blip", "complete"),
    [
        (lambda: Failure(429), True),
        (lambda: Failure(503), True),
        (lambda: web.Response(status=502, text="<html>Bad gateway</html>", content_type="text/html"), True),
        (lambda: Failure(504), False),
        (lambda: Reply(""), True),
        (lambda: web.Response(text="<html>Sign in</html>", content_type="text/html"), False),
        (lambda: web.Response(body=b"", content_type="application/json"), False),
        (lambda: web.json_response({"choices": []}), False),
    ],
    ids=["429", "503", "html 502", "504", "empty text", "html 200", "empty body", "no choices"],
)
def test_a_passing_failure_is_retried_once_by_covey_alone(covey, model, blip, complete):
    in_order(model, blip(), "ok")
    run = covey.client.run("go")
    assert (run.output, len(model.requests), len(covey.events(run, "model.failed"))) == ("ok", 2, 1)
    assert (run.cost_usd, run.cost_complete) == (bill(model), complete)
    assert model.requests[0].messages == model.requests[1].messages


@pytest.mark.parametrize(
    ("failure", "code"),
    [
        (Failure(401, code="invalid_api_key"), "model_auth"),
        (Failure(429, code="insufficient_quota"), "quota_exceeded"),
        (Failure(404, code="model_not_found"), "model_not_found"),
        (Failure(400, code="context_length_exceeded"), "context_window"),
        (Failure(400, "the cause"), "model_rejected"),
    ],
)
def test_a_lasting_failure_is_not_retried(covey, model, failure, code):
    in_order(model, failure)
    run = covey.client.run("go")
    assert (run.status, run.error.code, len(model.requests)) == ("failed", code, 1)
    assert failure.message in run.error.message
    assert (run.cost_usd, run.cost_complete, run.usage.model_calls) == (0, True, 0)


def test_replies_that_are_billed_but_empty_are_not_retried_for_long(covey, model):
    in_order(model, Reply(""))
    run = covey.client.run("go")
    assert (run.error.code, run.usage.model_calls, run.cost_usd) == ("empty_reply", 3, bill(model))


def test_an_outage_parks_the_run_and_it_goes_on_afterwards(covey, model):
    model.script = lambda _: Failure(503)
    run = covey.reaches(covey.client.submit("go"), "waiting")
    assert [wait.kind for wait in run.waits] == ["timer"]
    model.script = lambda _: "back"
    assert covey.client.wait(run.id).output == "back"


def test_an_outage_longer_than_retry_for_fails_the_run(covey, model):
    model.script = lambda _: Failure(503)
    assert covey.client.run("go", model="impatient").error.code == "model_unavailable"


@pytest.mark.parametrize(("failure", "tries"), [(Failure(503), 2), (Failure(429, code="insufficient_quota"), 1)])
def test_the_fallback_takes_over(covey, model, failure, tries):
    model.script = lambda request: failure if request.body["model"] == "backed" else "spared"
    assert covey.client.run("go", model="backed").output == "spared"
    assert [request.body["model"] for request in model.requests] == ["backed"] * tries + ["spare"]


def test_no_worker_calls_before_retry_after_whether_in_seconds_or_as_a_date(deploy, model):
    deployment = deploy()
    deployment.start("--concurrency", 1, workers=2)
    for form in ("seconds", "date"):
        model.requests.clear()
        not_before = int(time.time()) + 5
        in_order(
            model,
            Failure(429, headers={"Retry-After": "5" if form == "seconds" else formatdate(not_before, usegmt=True)}),
            "ok",
        )
        first = deployment.client.submit("first")
        until(lambda run=first: deployment.client.get(run.id).status != "queued" and model.requests)
        until(lambda run=first: deployment.client.get(run.id).status != "running")
        others = [deployment.client.submit("other") for _ in range(8)]
        assert [deployment.client.wait(run.id).output for run in (first, *others)] == ["ok"] * 9
        assert len(model.requests) == 10
        assert min(request.received_at for request in model.requests[1:]) >= not_before


class Trickle(web.StreamResponse):
    async def prepare(self, request):
        self.content_type = "text/event-stream"
        await super().prepare(request)
        while True:
            await self.write(sse({"content": "and "}))
            await asyncio.sleep(0.02)


@pytest.mark.parametrize("kind", BOTH)
def test_a_hung_tool_and_an_endless_stream_both_time_out_and_free_the_only_slot(deploy, kind, model, marks):
    deployment = deploy(kind)
    deployment.start("--concurrency", 1)
    hang = steps(marks().call("gated"))
    model.script = lambda r: {"trickle": lambda _: Trickle(), "hang": hang}.get(r.prompt, lambda _: "ok")(r)
    trickle = deployment.client.submit("trickle", model="impatient", stream=True)
    hung = deployment.client.submit("hang", agent="strict")
    assert deployment.client.run("after").output == "ok"
    trickle = deployment.client.wait(trickle.id)
    assert (trickle.error.code, trickle.cost_complete) == ("model_timeout", False)
    assert "timed out" in deployment.client.wait(hung.id).output


def test_a_stream_that_just_stops_is_not_taken_for_an_answer(covey, model):
    in_order(model, web.Response(body=sse({"content": "The answer is"}), content_type="text/event-stream"), "whole")
    run = covey.client.run("go", stream=True)
    assert (run.output, run.cost_complete) == ("whole", False)


def test_a_reply_cut_off_by_the_token_cap_is_not_an_answer_and_a_retry_asks_afresh(covey, model):
    in_order(model, Reply("The answer is", finish_reason="length"), "whole")
    run = covey.client.run("go")
    assert (run.status, run.error.code, run.output) == ("failed", "output_truncated", None)
    assert (covey.client.messages(run.id)[-1].content, run.cost_usd) == ("The answer is", bill(model))
    covey.client.retry(run.id)
    assert covey.client.wait(run.id).output == "whole"
    assert model.requests[0].messages == model.requests[1].messages


def test_a_filtered_reply_is_not_an_answer(covey, model):
    in_order(model, Reply("Well", finish_reason="content_filter"))
    assert covey.client.run("go").error.code == "content_filtered"


def test_structured_output_is_repaired_until_it_fits(covey, model):
    in_order(model, "Forty.", '{"age": "40"}', '```json\n{"age": 40}\n```')
    assert covey.client.run("go", output_schema=PERSON).output == {"age": 40}
    assert json.dumps(PERSON) in json.dumps(model.requests[0].messages).replace("\\", "")
    assert "not valid JSON" in model.requests[1].prompt
    assert "$.age: '40' is not of type 'integer'" in model.requests[2].prompt


def test_repairs_are_bounded(covey, model):
    in_order(model, '{"age": NaN}')
    run = covey.client.run("go", output_schema=PERSON)
    assert (run.error.code, run.output, len(model.requests)) == ("invalid_output", None, 3)


@pytest.mark.parametrize("stream", [False, True])
def test_cost_is_exact_with_usage_and_incomplete_without(covey, model, stream):
    in_order(
        model,
        Reply(calls=[Call("add", {"a": 1, "b": 2})], tokens=Tokens(1000, 10, cache_read=900)),
        Reply("ok", tokens=Tokens(7, 1)),
    )
    run = covey.client.run("go", stream=stream)
    assert (run.cost_usd, run.cost_complete, run.usage.cache_read_tokens) == (Decimal("0.000756"), True, 900)
    assert [bool(request.body.get("stream")) for request in model.requests] == [stream] * 2
    in_order(model, Reply("ok", report_usage=False))
    run = covey.client.run("go", stream=stream)
    assert (run.output, run.cost_complete, run.usage.model_calls) == ("ok", False, 1)


def test_a_model_without_a_declared_price_costs_its_list_price_or_is_unknown(covey, model):
    in_order(model, Reply("ok", tokens=Tokens(1_000_000, 1_000_000)))
    listed, unpriced = covey.client.run("go", model="listed"), covey.client.run("go", model="unpriced")
    assert (listed.cost_usd, listed.cost_complete) == (Decimal("0.75"), True)
    assert (unpriced.cost_complete, unpriced.usage.input_tokens) == (False, 1_000_000)


@pytest.mark.parametrize(
    ("name", "advice"), [("groq:llama", "covey[groq]"), ("nope:x", "nope"), ("anthropic:x", "ANTHROPIC_API_KEY")]
)
def test_a_model_that_cannot_be_built_fails_its_run_with_what_to_do(covey, name, advice):
    run = covey.client.run("go", model=name)
    assert run.error.code == "config_error"
    assert advice in run.error.message
