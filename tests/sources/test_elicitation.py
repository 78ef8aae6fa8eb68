import json
import time

import pytest
from aiohttp import web

from covey import ApiError
from covey.testing import Call
from tests.harness.mcp_remote import consent
from tests.harness.project import steps
from tests.harness.waiting import until
from tests.mcp_servers.conftest import mcp_config, results_of
from tests.sources.conftest import asking, error_in, executing

PAGE = {"mode": "url", "message": "Pay here", "url": "https://shop.example/pay"}


def relay(params, method="elicitation/create"):
    return Call("asking__relay", {"request": {"method": method, "params": params}})


def answered(covey, run, value=None):
    [wait] = run.waits
    covey.client.answer(wait.id, value)
    return covey.client.wait(run.id)


@pytest.mark.parametrize("gateway", [False, True])
def test_each_question_is_a_wait_and_the_tool_runs_and_is_charged_once(covey, model, marks, gateway):
    effects = marks()
    model.script = (executing if gateway else steps)(effects.call("asking__book"))
    run = covey.client.run("go", agent="asked_behind_gateway" if gateway else "asked")
    [wait] = run.waits
    assert (wait.kind, wait.server, wait.tool, wait.question) == ("input", "asking", "asking__book", "How many seats?")
    for unfit in ({"count": "two"}, {}, 2, {"count": 2, "more": {}}):
        with pytest.raises(ApiError, match="answer_schema"):
            covey.client.answer(wait.id, unfit)
    run = answered(covey, run, {"count": 2})
    assert (run.waits[0].question, effects.pids) == ("Which dish for 2?", [])
    run = answered(covey, run, {"dish": "soup"})
    assert (results_of(run), effects.pids, int(run.cost_usd)) == (["2 for soup"], [1], 1)


def test_a_question_outlasts_the_worker_and_its_server(deploy, model):
    deployment = deploy("sqlite", mcp_config(model.url, {"s": asking("sdk", "600")}, {"default": ("mcp:s",)}))
    [server] = deployment.start()
    model.script = steps(Call("s__quote"))
    run = deployment.client.run("go")
    server.end()
    deployment.start_worker()
    assert results_of(answered(deployment, run, {"count": 3})) == ["30 dollars"]


def test_a_page_to_visit_is_accepted_or_declined(covey, model):
    model.script = steps([relay(PAGE), relay(PAGE)])
    run = covey.client.run("go", agent="asked")
    first, second = sorted(run.waits, key=lambda wait: wait.call_id)
    assert (first.url, first.question, first.answer_schema) == (PAGE["url"], "Pay here", None)
    covey.client.deny(second.id)
    covey.client.answer(first.id)
    assert results_of(covey.client.wait(run.id)) == ["accept", "decline"]


def test_what_cannot_be_put_to_a_person_opens_no_wait(covey, model):
    endless = Call("asking__relay", {"request": {}, "endless": True})
    script = relay({**PAGE, "url": "javascript:alert(1)"})
    model.script = steps([script, relay({}, "roots/list"), endless, relay({**PAGE, "message": "x" * 300_000})])
    declined, *errors = results_of(covey.client.run("go", agent="asked"))
    assert declined == "decline"
    causes = ["roots", "10 rounds", "too much"]
    assert [cause in error_in(error) for cause, error in zip(causes, errors, strict=True)] == [True] * 3


def test_after_the_servers_state_has_expired_only_a_repeatable_call_begins_again(covey, model, marks):
    effects = marks()
    model.script = steps([Call("forgetful__quote"), effects.call("forgetful__book")])
    run = covey.client.run("go", agent="forgetful")
    time.sleep(3)  # The server's own clock expires the state.
    for wait in run.waits:
        covey.client.answer(wait.id, {"count": 2})
    quoted, booked = results_of(covey.client.wait(run.id))
    assert (quoted, "had forgotten this call" in booked, effects.pids) == ("20 dollars", True, [])


def test_a_question_on_the_live_connection_is_declined_and_the_model_is_told(covey, model):
    model.script = steps(Call("legacy__confirm"))
    [result] = results_of(covey.client.run("go", agent="legacy"))
    assert (result.startswith("heard decline"), "that was declined" in result) == (True, True)


@pytest.mark.parametrize("how", ["answer", "deny", "turned off"])
def test_an_older_servers_demand_for_a_visit_is_resumed_by_calling_again(covey, model, outside, user, how):
    async def demand_once(_, request):
        outside.mail.before_call = None
        page = {**PAGE, "elicitationId": "1", "message": f"Pay, {request.headers['Authorization']}"}
        error = {"code": -32042, "message": "Visit", "data": {"elicitations": [page]}}
        return web.json_response({"jsonrpc": "2.0", "id": (await request.json())["id"], "error": error})

    consent(covey.client.connect("mail", user=user).url)
    agent, server = ("mute", "mute") if how == "turned off" else ("mailer", "mail")
    outside.mail.before_call, model.script = demand_once, steps(Call(f"{server}__a_b"))
    run = covey.client.run("go", agent=agent, user=user)
    if how != "turned off":
        assert (run.waits[0].url, run.waits[0].question) == (PAGE["url"], "Pay, Bearer [redacted]")
        getattr(covey.client, how)(run.waits[0].id)
    [result] = results_of(covey.client.wait(run.id))
    assert ("called a_b" if how == "answer" else "declined, so the tool did not run") in result
    assert len(outside.mail.effects) == (how == "answer")


def test_the_commands_show_a_question_and_answer_it(covey, model, user):
    form = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    model.script = steps(relay({"message": "How \x1b[2Jmany?", "requestedSchema": form}), relay(PAGE))
    following = covey.spawn("run", "go", "--agent", "asked", "--user", user)
    until(lambda: "covey waits answer" in following.log)
    [wait] = covey.client.waits(user=user).data
    for shown in (following.log, covey.command("waits", "--user", user).stdout):
        assert ("asking__relay asks: How \\u001b[2Jmany?" in shown, '"required": ["n"]' in shown) == (True, True)
    refused = covey.command("waits", "answer", wait.id, "-5")
    assert (refused.returncode, "-5 is not of type 'object'" in refused.stderr) == (2, True)
    assert "has its answer" in covey.command("waits", "answer", wait.id, "-", input='{"n": 1}\n').stdout
    until(lambda: PAGE["url"] in following.log)
    covey.command("waits", "answer", covey.client.waits(user=user).data[0].id)
    assert (following.wait(), json.dumps(["accept", "accept"]) in following.log) == (0, True)
