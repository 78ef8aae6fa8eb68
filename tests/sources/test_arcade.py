import asyncio
import itertools
import json
from types import SimpleNamespace

import pytest
from aiohttp import web

from covey.connections.arcade import user_id
from covey.testing import Call
from covey_workers.arcade.shapes import Function
from covey_workers.arcade.toolkit import Toolkit
from covey_workers.remote.tool import RemoteTool, is_named
from tests.harness import arcade
from tests.harness.mcp_remote import Browser
from tests.harness.project import steps
from tests.harness.waiting import until
from tests.mcp_servers.conftest import mcp_config, results_of
from tests.sources.conftest import error_in, executing, on_both

SEND, ADD = Call("gmail__SendEmail", {"text": "hi"}), Call("math__Add")
SENT = '{"ran": {"text": "hi"}}'


def ended(covey, run):
    until(lambda: covey.client.get(run.id).status.final, f"{run.id} to end")
    return covey.client.get(run.id)


def answering(status, body):
    async def answer(_):
        return web.json_response(body, status=status)

    return answer


async def hang(_):
    await asyncio.sleep(30)


async def drop(request):
    request.transport.abort()
    return web.Response()


def test_a_catalogue_is_read_in_pages_once_for_all_users(covey, model, outside):
    for user in ("ana", "bo"):
        covey.client.run("go", agent="wide", user=user)
    assert [len(set(request.tools)) for request in model.requests] == [231, 231]
    assert [query["offset"] for _, query in outside.arcade.requests] == ["0", "100", "200"]


def test_a_pattern_may_name_a_tool_as_arcades_pages_do():
    toolkit = Toolkit("arcade:google_docs", SimpleNamespace(config=None), None, None)
    tool = RemoteTool(toolkit, toolkit._offer(Function(name="GoogleDocs_Delete_All")), validates=False)
    patterns = ["GoogleDocs.Delete_All", "GoogleDocs_Delete*", "google_docs__Delete*", "GoogleDocs.List*"]
    assert [is_named([pattern], tool.definition.name, tool) for pattern in patterns] == [True, True, True, False]


def test_patterns_match_either_name_and_an_empty_toolkit_fails_the_run(covey, model, outside):
    covey.client.run("go", agent="reader")
    assert model.requests[0].tools == ["read_output", "gmail__GetThread", "gmail__ListEmails"]
    model.script = steps(Call("gmail__GetThread"))
    assert "forbidden" in results_of(covey.client.run("go", agent="arcade"))[0]
    assert covey.client.run("go", agent="nothing").error.code == "server_unavailable"


@on_both
@pytest.mark.parametrize("as_403", [False, True])
def test_needing_consent_is_a_connection_wait_and_one_consent_wakes_all(covey, model, outside, user, as_403):
    api = outside.arcade
    api.consent_as_403, model.script = as_403, steps(SEND)
    *runs, other = (covey.client.run("go", agent="arcade", user=each) for each in (user, user, f"other-{user}"))
    [wait] = runs[0].waits
    assert (wait.kind, wait.server, wait.scopes) == ("connection", "arcade:gmail", ["gmail.send"])
    api.flows.clear()  # Days have passed.
    with Browser() as browser:
        first_tab, _ = browser.submit(wait.url), browser.submit(wait.url)
        browser.get(first_tab)
        assert [results_of(ended(covey, run)) for run in runs] == [[SENT]] * 2
        assert browser.get(wait.url).status_code == 410
    assert (api.effects, covey.client.get(other.id).waits) == ([("Gmail_SendEmail", user)] * 2, other.waits)
    assert (int(covey.client.get(runs[0].id).cost_usd), covey.client.connections(user=user).data) == (1, [])
    shown = covey.logs + json.dumps([event.data for event in covey.client.events(runs[0].id)])
    assert (arcade.KEY in shown, arcade.USER_TOKEN in shown) == (False, False)


@on_both
def test_the_wait_ends_when_arcade_says_failed_and_a_later_run_asks_anew(covey, model, outside, user):
    api, model.script = outside.arcade, steps(SEND)
    run = covey.client.run("go", agent="arcade", user=user)
    until(lambda: api.count("/status") >= 2)
    assert covey.client.get(run.id).waits == run.waits
    api.end_flows(user, "failed")
    run = ended(covey, run)
    assert ("authorization failed" in results_of(run)[0], int(run.cost_usd), api.count("/execute")) == (True, 0, 1)
    later = covey.client.run("go", agent="arcade", user=user)
    api.end_flows(user, "completed")
    assert results_of(ended(covey, later)) == [SENT]


def test_tools_with_the_same_scopes_share_a_wait_which_can_be_skipped(covey, model, user):
    model.script = steps([Call("gmail__ListEmails"), Call("gmail__GetThread")])
    run = covey.client.run("go", agent="reader", user=user)
    [wait] = run.waits
    covey.client.skip(wait.id)
    assert ["chose not to" in result for result in results_of(covey.client.wait(run.id))] == [True, True]


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (answering(500, {"message": "Oops"}), "outcome is unknown"),
        (answering(408, {}), "outcome is unknown"),
        (answering(200, ["unexpected"]), "outcome is unknown"),
        (answering(200, {}), "outcome is unknown"),
        (drop, "outcome is unknown"),
        (hang, "timed out after 3 s. Its outcome is unknown"),
        (answering(400, {"message": "No such input"}), "No such input"),
        (answering(401, {"message": f"Bad key {arcade.KEY}"}), "Bad key [redacted]"),
        (answering(200, {"success": False, "output": {"error": {"message": "Busy", "can_retry": True}}}), "Busy"),
    ],
)
def test_execute_is_not_sent_again_unless_it_cannot_have_run(covey, model, outside, answer, told):
    outside.arcade.instead, model.script = [answer], steps(ADD)
    [result] = results_of(covey.client.run("go", agent="arcade"))
    assert (told in error_in(result), outside.arcade.count("/execute")) == (True, 1)


def test_a_call_that_was_turned_away_is_made_later_and_charged_once(covey, model, outside):
    outside.arcade.instead, model.script = [answering(429, {})], steps(ADD)
    run = covey.client.run("go", agent="arcade")
    assert (results_of(run), int(run.cost_usd), outside.arcade.effects) == (
        ['{"ran": {}}'],
        1,
        [("Math_Add", "default/")],
    )


def test_a_refusal_that_no_consent_can_mend_opens_no_wait(covey, model, outside):
    outside.arcade.instead, model.script = [answering(403, {})] * 5, steps(ADD)
    assert "refuses the call" in results_of(covey.client.run("go", agent="arcade"))[0]
    assert outside.arcade.count("/execute") == 2


def test_behind_the_gateway_consent_can_be_asked_for_ahead_of_the_call(covey, model, outside, user):
    model.script = steps(Call("require_connection", {"servers": [SEND.name, "arcade:gmail"], "purpose": "To reply"}))
    run = covey.client.run("go", user=user)
    assert [(wait.scopes, wait.purpose) for wait in run.waits] == [(["gmail.send"], "To reply")]
    outside.arcade.end_flows(user, "completed")
    tool, toolkit = json.loads(results_of(ended(covey, run))[0])
    assert (tool["status"], "tool by tool" in toolkit["reason"], outside.arcade.effects) == ("connected", True, [])
    model.script = executing(SEND)
    assert results_of(covey.client.run("go", user=user)) == [SENT]


def test_a_wait_outlasts_a_restart_and_a_tenant_needs_a_grant(deploy, model, outside, user):
    config = mcp_config(model.url, {}, {"default": ("arcade:gmail", 'tenants = ["*"]')})
    deployment = deploy(
        "sqlite", f'{config}\n[arcade]\nbase_url = "{outside.arcade.origin}"', ARCADE_API_KEY=arcade.KEY
    )
    [server] = deployment.start()
    model.script = steps(SEND)
    run = deployment.client.run("go", user=user)
    server.end()
    outside.arcade.end_flows(user, "completed")
    deployment.start_worker()
    assert results_of(ended(deployment, run)) == [SENT]
    key = deployment.http.post("/v1/keys", json={"tenant": "acme"}).json()["key"]
    foreign = deployment.http.post("/v1/runs?wait=30", json={"input": "go"}, headers={"Authorization": f"Bearer {key}"})
    assert "no Arcade toolkit" in foreign.json()["error"]["message"]


def test_no_two_users_are_the_same_to_arcade():
    names = {"".join(parts) for parts in itertools.product(["", "default", "/", "%", "2F"], repeat=3)} - {""}
    users = list(itertools.product(names, [None, *names]))
    assert len({user_id(*each) for each in users}) == len(users)
    assert user_id("default", "ana@example.com") == "ana@example.com"
