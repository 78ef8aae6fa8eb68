"""`/mcp`, through the MCP SDK's own client."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from covey.testing import Call, Failure
from tests.dashboard.conftest import on_both
from tests.harness.project import Hold, steps


class Refused(Exception):
    pass


@asynccontextmanager
async def tools(site, key=None, **options):
    async def call(tool, /, **arguments):
        result = await client.call_tool(tool, arguments)
        if result.is_error:
            raise Refused(result.content[0].text)
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key or site.api_key}"}, timeout=70) as http,
        Client(streamable_http_client(f"{site.url}/mcp", http_client=http), **options) as client,
    ):
        call.client = client
        yield call


@on_both
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_agent_starts_a_run_once_and_reads_its_answer_and_transcript(site, model, mode):
    model.script = steps(Call("add", {"a": 1, "b": 2}))
    async with tools(site, mode=mode) as call:
        assert "careful" in [agent["name"] for agent in (await call("list_agents"))["data"]]
        run, again = [await call("start_run", input="add", budget_usd=0.7, idempotency_key=mode) for _ in range(2)]
        assert (run["status"], run["output"], run["budget_usd"], again["id"]) == (
            "succeeded",
            '["3"]',
            "0.7",
            run["id"],
        )
        assert await call("get_run", run_id=run["id"]) == run
        events = (await call("get_transcript", run_id=run["id"]))["data"]
        assert [event["type"] for event in events] == ["model.replied", "tool.finished", "model.replied"]
        assert (await call("list_runs", status="succeeded", limit=1))["data"][0]["id"] == run["id"]


async def test_an_agent_starts_a_batch_and_pages_through_its_results(site, model):
    model.script = lambda request: Failure(400) if request.prompt.endswith("b") else request.prompt.upper()
    async with tools(site) as call:
        batch = await call("start_batch", inputs=["a", "b", "c"], template="say {input}")
        assert (await call("get_batch", batch_id=batch["id"], wait=60))["status"] == "completed"
        first = await call("get_batch_results", batch_id=batch["id"], limit=2)
        second = await call("get_batch_results", batch_id=batch["id"], cursor=first["next_cursor"])
        assert [row["output"] for row in first["data"] + second["data"]] == ["SAY A", None, "SAY C"]
        assert [
            row["id"] for row in (await call("get_batch_results", batch_id=batch["id"], only="failed"))["data"]
        ] == ["1"]


async def test_an_agent_can_stop_what_it_started(site, model):
    hold = Hold()
    model.script = lambda _: hold.then("late")
    async with tools(site) as call:
        run, batch = await call("start_run", input="x", wait=0), await call("start_batch", inputs=["x"])
        assert (await call("cancel_run", run_id=run["id"]))["status"] == "cancelled"
        assert (await call("cancel_batch", batch_id=batch["id"]))["status"] == "cancelled"
    hold.release()


async def test_text_that_looks_like_json_reaches_the_agent_as_it_was_sent(site, model):
    model.script = lambda request: request.prompt
    async with tools(site) as call:
        run = await call("start_run", input='{"a": [1]}', user="null")
        assert (run["output"], run["user"]) == ('{"a": [1]}', "null")


async def test_an_agent_learns_that_a_person_is_needed_but_gets_no_link_and_cannot_answer(site):
    async with tools(site) as call:
        run = await call("start_run", input="x", agent="linked", user="cleo")
        assert [wait["kind"] for wait in run["waits"]] == ["connection"]
        assert "/connect/" not in json.dumps([run, await call("get_transcript", run_id=run["id"])])
        listed = (await call.client.list_tools()).tools
        writers = {tool.name for tool in listed if not tool.annotations.read_only_hint}
        assert writers == {"start_run", "start_batch", "cancel_run", "cancel_batch"}
        assert all(tool.description and "context" not in tool.input_schema["properties"] for tool in listed)


async def test_tenants_and_scopes_apply_and_refusals_name_their_cause(site, new_key):
    run, batch = site.client.run("x"), site.client.submit_batch(["x"])
    async with tools(site, new_key("guest")["key"]) as guest, tools(site, new_key("default", "read")["key"]) as reader:
        assert (await guest("list_runs"))["data"] == []
        assert (await reader("get_run", run_id=run.id))["output"] == "ok"
        for call, tool, arguments, cause in [
            *((guest, name, {"run_id": run.id}, "not_found") for name in ("get_run", "get_transcript", "cancel_run")),
            *((guest, name, {"batch_id": batch.id}, "not_found") for name in ("get_batch", "get_batch_results")),
            (guest, "start_run", {"input": "x"}, "default"),
            (guest, "start_run", {"input": "", "agent": "foreign"}, "input:"),
            (guest, "get_run", {"run_id": f"{run.id}/events"}, "not_found"),
            (guest, "get_run", {"run_id": run.id, "wait": 61}, "wait"),
            (reader, "start_run", {"input": "x"}, "read_only_key"),
            (reader, "start_batch", {"inputs": ["x"]}, "read_only_key"),
            (reader, "cancel_batch", {"batch_id": batch.id}, "read_only_key"),
        ]:
            with pytest.raises(Refused, match=cause):
                await call(tool, **arguments)


def test_only_a_valid_key_opens_it_and_a_dashboard_cookie_does_not(site, visitor, new_key):
    site.http.delete(f"/v1/keys/{(revoked := new_key('guest'))['id']}")
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Bearer {revoked['key']}"}):
        response = visitor.post("/mcp", json=listing, headers=headers)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert site.http.post("/mcp", json=listing, headers={"Host": "covey.example"}).json()["result"]["tools"]
    assert site.http.post("/mcp", content="{", headers={"Content-Type": "application/json"}).status_code == 400


def test_the_api_starts_without_importing_the_mcp_sdk():
    program = "import sys, covey_api.server; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
