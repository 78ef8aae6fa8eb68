import asyncio
import json

import httpx2
import pytest

from covey.schemas import violations
from covey.testing import Call
from covey_workers.gateway.ranking import Document, Index
from covey_workers.remote import listings
from covey_workers.remote.schemas import checkable
from covey_workers.remote.troubles import ServerDown
from tests.harness.mcp_catalogue import Catalogue
from tests.harness.mcp_remote import consent
from tests.harness.project import steps
from tests.harness.waiting import until
from tests.mcp_servers.conftest import mcp_config, results_of
from tests.sources.conftest import OWN, error_in, execute, executing, on_both

GATEWAY = ["search_tools", "describe_tools", "execute_tool", "require_connection"]
GET = "big__billing_get_invoice"


def search(query, **options):
    return Call("search_tools", {"query": query, **options})


def require(*servers, purpose="To read your <b>letters</b>"):
    return Call("require_connection", {"servers": list(servers), "purpose": purpose})


def parsed(run):
    return [json.loads(result) for result in results_of(run)]


def names(found):
    return [tool["name"] for tool in found["tools"]]


def test_with_two_thousand_tools_the_first_request_is_small_and_opens_no_wait(covey, model, user):
    assert covey.client.run("go", user=user).output == "ok"
    assert model.requests[0].tools == [*GATEWAY, "fan_out", "read_output"]
    assert len(json.dumps(model.requests[0].body)) < 12_000


@pytest.mark.parametrize(("agent", "count"), [("small", 11), ("edge", 5), ("ungated", 201)])
def test_the_gateway_comes_past_the_threshold_unless_it_is_turned_off(covey, model, agent, count):
    covey.client.run("go", agent=agent)
    assert (len(model.requests[0].tools), "search_tools" in model.requests[0].tools) == (count, agent == "edge")


def test_a_search_ranks_every_source_and_names_failures_and_candidates(covey, model, user):
    queries = ["merging the refunds in payroll", "add two integers", "send an email", "draft a letter", "zebra", GET]
    model.script = steps([search(query) for query in queries])
    refunds, python, arcade, letters, nothing, exact = parsed(covey.client.run("go", user=user))
    firsts = [names(found)[0] for found in (refunds, python, arcade, exact)]
    assert firsts == ["big__payroll_merge_refund", "add", "gmail__SendEmail", GET]
    assert [each["server"] for each in letters["connection_candidates"]] == ["mail"]
    assert (len(names(refunds)), names(nothing), nothing["connection_candidates"]) == (10, [], [])
    [failed] = nothing["failed_sources"]
    assert (failed["source"], "Cannot start no-such-command" in failed["error"]) == ("broken", True)
    assert len({json.dumps([each.body["tools"], each.messages[0]]) for each in model.requests}) == 1


def test_a_source_can_be_browsed_in_pages(covey, model, user):
    pages = [search("", source="arcade:gmail", limit=2, offset=offset) for offset in (0, 2)]
    model.script = steps([*pages, search("x", source="nope"), search("x", limit=51)])
    first, second, unknown, too_many = parsed(covey.client.run("go", user=user))
    assert names(first) + names(second) == ["gmail__GetThread", "gmail__ListEmails", "gmail__SendEmail"]
    assert (first["next_offset"], "next_offset" in second) == (2, False)
    assert ("big, mail" in unknown["error"], "limit" in too_many["error"]) == (True, True)


@pytest.mark.parametrize(
    ("query", "best"),
    [("github issues", 0), ("Creating an ISSUE", 0), ("copies", 1), ("天气", 2), ("größe", 3), ("http url", 4)],
)
def test_ranking_sees_through_case_inflection_and_scripts(query, best):
    documents = [
        ("createIssue", "On GitHub"),
        ("copy_file", ""),
        ("w", "查询城市天气预报"),
        ("x", "GRÖSSE"),
        ("HTTPUrl", ""),
    ]
    assert Index(Document(*each) for each in documents).search(query) == [best]


def test_execute_validates_the_arguments_and_the_name(covey, model, outside):
    calls = [Call(GET, {"id": 1}), Call(GET, '{"id": 2}'), Call("add", {"a": 1, "b": 2})]
    refused = [Call(GET, {"id": "x"}), Call(GET, {}), Call("add", {"a": "x"}), Call("big__no"), Call("execute_tool")]
    model.script = executing(*calls, *refused)
    one, two, three, *errors = results_of(covey.client.run("go"))
    assert (json.loads(one)[1], json.loads(two)[1], three) == ({"id": 1}, {"id": 2}, "3")
    causes = ["$.id", "'id' is a required", "Invalid arguments", "Unknown tool", "directly"]
    assert [cause in error_in(error) for cause, error in zip(causes, errors, strict=True)] == [True] * 5
    assert len(outside.big.calls) == 2


def test_policy_sees_the_real_tool(covey, model, outside, user):
    merge = Call("big__crm_merge_contact", {"id": 7})
    model.script = executing(merge, Call(GET, {"id": 8}), Call("big__crm_delete_note", {"id": 1}), Call("mail__read"))
    run = covey.client.run("go", agent="guarded", user=user)
    [wait] = run.waits
    assert (wait.kind, wait.tool, wait.arguments, outside.big.calls) == ("approval", merge.name, {"id": 70}, [])
    covey.client.approve(wait.id)
    merged, rewritten_badly, *forbidden = results_of(covey.client.wait(run.id))
    assert merged == f'{merge.name} gave ["crm_merge_contact", {{"id": 70}}]'
    assert "Invalid arguments" in error_in(rewritten_badly)
    assert ["is forbidden" in error_in(each) for each in forbidden] == [True, True]
    assert [event.data["name"] for event in covey.events(run, "tool.started")] == ["describe_tools", merge.name]
    assert len(outside.big.calls) == 1


def test_forbidden_tools_are_not_found_and_not_called_by_name_either(covey, model, outside):
    name = "big__crm_delete_note"
    model.script = steps([search("delete a crm note", limit=50), Call("describe_tools", {"names": [name]}), Call(name)])
    found, [described], called = parsed(covey.client.run("go", agent="guarded"))
    assert (len(names(found)), [each for each in names(found) if "delete" in each]) == (50, [])
    assert (described, "forbidden" in called["error"]) == ({"name": name, "error": "It is forbidden here."}, True)


def test_a_rule_for_execute_tool_also_covers_a_call_by_the_tools_own_name(covey, model, outside):
    model.script = steps(search("invoice"), Call(GET, {"id": 1}))
    [wait] = covey.client.run("go", agent="watched").waits
    assert (wait.kind, wait.tool, outside.big.calls) == ("approval", GET, [])


def test_fees_the_timeout_and_the_output_cap_hold(covey, model, outside):
    outside.priced.during_call = lambda: asyncio.sleep(30)
    model.script = executing(
        Call("priced__billing_create_invoice", {"id": 1}), Call("repeat", {"text": "x", "times": 9000})
    )
    run = covey.client.run("go", agent="tight")
    slow, long = results_of(run)
    assert ("timed out after 1 s. Its outcome is unknown" in slow, len(long) <= 2000, "read_output" in long) == (
        True,
    ) * 3
    assert (int(run.cost_usd), len(outside.priced.calls)) == (1, 1)
    [wait] = covey.client.run("go", agent="tight", budget_usd="0.9").waits
    assert (wait.kind, len(outside.priced.calls)) == ("budget", 1)


def test_after_a_crash_only_idempotent_tools_run_again_and_a_changed_schema_is_refused(deploy, model, marks):
    unsafe, safe, merge = marks(), marks(), Call("c__billing_merge_invoice", {"id": 1})
    with Catalogue(10) as server:
        agents = {"default": (f"mcp:c {OWN}", "gateway_threshold = 12", 'approve = ["*merge*"]')}
        deployment = deploy("sqlite", mcp_config(model.url, {"c": f'url = "{server.url}"'}, agents))
        [worker] = deployment.start()
        model.script = executing(unsafe.call("gated"), safe.call("gated_safely"), merge)
        run = deployment.client.submit("go")
        until(lambda: unsafe.pids and safe.pids)
        worker.end()
        server.tools = [{**server.tools[-1], "description": "Now it deletes."}]  # The rest would fit without a gateway.
        safe.open_gate()
        deployment.start_worker()
        interrupted, repeated, stale = results_of(deployment.client.wait(run.id))
    assert ("outcome is unknown" in interrupted, repeated, "revision is stale" in stale) == (True, "passed", True)
    assert (len(unsafe.pids), len(safe.pids), server.calls) == (1, 2, [])


@on_both
def test_the_model_asks_for_a_connection_with_a_purpose_and_is_told_of_those_that_it_has(covey, model, user):
    model.script = steps(
        require("mail", "big", "broken"), [require("mail"), search("read", source="mail"), require("x")]
    )
    run = covey.client.run("go", user=user)
    [wait] = run.waits
    assert (wait.kind, wait.server, wait.purpose) == ("connection", "mail", "To read your <b>letters</b>")
    assert "To read your &lt;b&gt;letters" in httpx2.get(wait.url).text
    consent(wait.url)
    asked, [again], found, unknown = parsed(covey.client.wait(run.id))
    assert [each["status"] for each in (*asked, again)] == [
        "connected",
        "already_connected",
        "unavailable",
        "already_connected",
    ]
    assert (names(found), "no server 'x'" in unknown["error"]) == (["mail__read"], True)


def test_a_server_that_lists_its_tools_to_anyone_is_not_taken_for_connected(covey, model, outside, user):
    outside.mail.open_listing = True
    model.script = steps(require("mail"))
    run = covey.client.run("go", agent="lazy", user=user)
    consent(run.waits[0].url)
    assert parsed(covey.client.wait(run.id)) == [[{"server": "mail", "status": "connected"}]]


def test_a_skipped_server_is_no_candidate_any_more(covey, model, user):
    model.script = steps(require("mail"), search("letters"))
    run = covey.client.run("go", agent="lazy", user=user)
    covey.client.skip(run.waits[0].id, "Not today")
    [asked], found = parsed(covey.client.wait(run.id))
    assert (asked["status"], "Not today" in asked["reason"], found["connection_candidates"]) == (
        "unavailable",
        True,
        [],
    )
    assert [each["source"] for each in found["failed_sources"]] == ["mail"]


def test_an_unconnected_server_opens_a_wait_only_when_one_of_its_tools_is_executed(covey, model, outside, user):
    before = outside.priced.requests
    model.script = steps(
        Call("describe_tools", {"names": ["mail__read"]}), execute(Call("mail__read"), "guess"), Call("mail__read")
    )
    run = covey.client.run("go", agent="lazy", user=user)
    assert (len(model.requests), run.waits[0].server) == (2, "mail")
    consent(run.waits[0].url)
    described, stale, called = results_of(covey.client.wait(run.id))
    assert ("require_connection" in described, "stale" in stale, called) == (True, True, "called read")
    assert outside.priced.requests == before
    assert covey.client.run("go", agent="hasty", user=f"other-{user}").error.code == "connection_required"


def test_of_a_schema_that_cannot_be_checked_whole_the_rest_still_holds():
    properties = {
        "mail": {"type": "string", "pattern": r"^(?!\.)\S+$"},
        "count": {"type": "integer", "minimum": 1},
        "tree": {"type": "array", "items": {"$ref": "#"}},
        "elsewhere": {"$ref": "https://example.com/schema"},
    }
    schema = checkable({"type": "object", "properties": properties, "required": ["mail"]})
    assert violations(schema, {"mail": ".", "count": 1, "tree": [{"mail": "a"}], "elsewhere": 1}) == []
    assert [len(violations(schema, each)) for each in ({}, {"mail": 1}, {"mail": "a", "count": 0, "tree": 1})] == [
        1,
        1,
        2,
    ]


async def test_a_hurried_search_neither_waits_out_a_slow_source_nor_asks_a_failed_one_again(monkeypatch):
    monkeypatch.setattr(listings, "_PATIENCE", 0.01)
    shared, answer, attempts = listings.Listings(), asyncio.Event(), []

    async def list_tools():
        attempts.append(await answer.wait())
        raise ServerDown("gone", transient=False)

    for hurried, cause, made in [
        (True, "not listed its tools yet", 0),
        (False, "gone", 1),
        (True, "gone", 1),
        (False, "gone", 2),
    ]:
        with pytest.raises(ServerDown, match=cause):
            await shared.get("key", list_tools, hurried)
        assert len(attempts) == made
        answer.set()
