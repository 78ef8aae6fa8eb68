import asyncio
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psutil
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.testing import Call
from covey_workers.remote.fairness import FairLimit
from covey_workers.remote.names import exposed_name
from tests.conftest import BOTH
from tests.harness.mcp_tools import NAMES, PNG, text
from tests.harness.project import Hold, bill, steps
from tests.harness.services import ROOT, free_port
from tests.harness.waiting import until
from tests.mcp_servers.conftest import results_of, stdio


@pytest.fixture
def public(remote):
    remote.protected = False
    return remote


@settings(derandomize=True, database=None)
@given(st.lists(st.text() | st.text("ab._-", min_size=55, max_size=70), unique=True))
def test_exposed_names_are_legal_and_no_tool_can_take_anothers(tools):
    tools = {*tools, *(exposed_name("s", tool).removeprefix("s__") for tool in tools)}
    names = {exposed_name("s", tool) for tool in tools}
    assert len(names) == len(tools)
    assert all(re.fullmatch(r"s__[A-Za-z0-9_-]{0,61}", name) for name in names)


def test_names_are_stable():
    assert [exposed_name("s", tool) for tool in ("a_b", "a.b")] == ["s__a_b", "s__a_b-2e7336dc8e"]


@pytest.mark.parametrize("kind", BOTH)
def test_every_page_is_listed_once_and_each_name_is_routed_to_its_tool(launch, kind, model, public):
    deployment = launch({"r": f'url = "{public.url}"\nprice_per_call = 0.01', "s": stdio()}, kind=kind)
    awkward = ["a.b", "a_b", "x" * 100]
    model.script = steps([Call(exposed_name(server, tool)) for server in "rs" for tool in awkward])
    runs = [deployment.client.run("go") for _ in range(2)]
    assert results_of(runs[1]) == [f"called {tool}" for tool in awkward] * 2
    assert {exposed_name(server, tool) for server in "rs" for tool in NAMES} < set(model.requests[0].tools)
    assert (public.counts["initialize"], public.counts["tools/list"]) == (1, 3)
    assert runs[0].cost_usd + runs[1].cost_usd == bill(model) + Decimal("0.06")


def test_allow_lists_and_forbidden_tools_match_the_servers_own_names(launch, model, public):
    agents = {"narrow": ("mcp:r/a* mcp:r/read", 'forbidden_tools = ["r__a.b"]'), "typo": ("mcp:r/raed",)}
    deployment = launch({"r": f'url = "{public.url}"'}, agents)
    model.script = steps([Call("r__write"), Call(exposed_name("r", "a.b")), Call("r__a_b")])
    unlisted, forbidden, allowed = results_of(deployment.client.run("go", agent="narrow"))
    assert model.requests[0].tools == ["read_output", exposed_name("r", "a.b"), "r__a_b", "r__read"]
    assert ("Unknown tool" in unlisted, "forbidden" in forbidden, allowed) == (True, True, "called a_b")
    assert public.effects == [("a_b", None)]
    assert "no tool that matches 'raed'" in deployment.client.run("go", agent="typo").error.message


def test_text_structured_image_and_error_results_reach_the_model(launch, model, public):
    deployment = launch({"r": f'url = "{public.url}"'})
    image = {"type": "image", "mimeType": "image/jpeg", "data": PNG}
    raw = [
        {"result": {**text("A summary"), "structuredContent": {"n": 1}}},
        {"result": {**text('{"n": 1}'), "structuredContent": {"n": 1}}},
        {"result": {**text("It broke \x00"), "isError": True}},
        {"error": {"code": -32602, "message": "Bad day"}},
        {
            "result": {
                "content": [
                    {**image, "data": "bm90IGFuIGltYWdl"},
                    {"type": "audio", "mimeType": "audio/wav", "data": ""},
                ]
            }
        },
        {"result": {"content": [image]}},
    ]
    model.script = lambda request: "ok" if len(request.messages) > 2 else [Call("r__raw", each) for each in raw]
    run = deployment.client.run("go")
    results = [message["content"] for message in model.requests[1].messages if message["role"] == "tool"]
    assert results[:4] == ['A summary\n{"n": 1}', '{"n": 1}', '{"error":"It broke \\u0000"}', '{"error":"Bad day"}']
    assert results[4].count("[Left out: ") == 2
    assert f"data:image/png;base64,{PNG}" in json.dumps(model.requests[1].messages)
    assert sorted(event.data["images"] for event in deployment.events(run, "tool.finished")) == [0] * 5 + [1]


def test_one_line_of_ten_megabytes_is_capped_and_the_rest_stays_readable(launch, model, public):
    deployment = launch({"r": f'url = "{public.url}"', "s": stdio()})
    model.script = steps([Call("r__large"), Call("s__large")])
    run = deployment.client.run("go")
    for result in results_of(run):
        assert len(result.encode()) <= 50_000
        assert deployment.client.output(run.id, result.split('"')[1]) == "x" * 10_000_000


def test_when_the_server_forgets_its_session_each_effect_happens_once(launch, model, public):
    deployment = launch({"r": f'url = "{public.url}"'})
    moves = steps(Call("r__write"), [Call("r__write")] * 5)

    def script(request):
        public.sessions.clear()
        return moves(request)

    model.script = script
    assert results_of(deployment.client.run("go")) == ["called write"] * 6
    assert (len(public.effects), public.counts["initialize"]) == (6, 3)


@pytest.mark.parametrize("fault", ["dropped", "502"])
def test_a_call_whose_answer_is_lost_is_sent_again_only_if_that_is_safe(launch, model, public, fault):
    deployment = launch({"r": f'url = "{public.url}"'})

    async def lose_first_answer(tool, request):
        if public.effects.count((tool, None)) == 1:
            if fault == "dropped":
                request.transport.abort()
            return web.Response(status=502)
        return None

    public.after_call = lose_first_answer
    model.script = steps(Call("r__write"), Call("r__read"))
    written, read = results_of(deployment.client.run("go"))
    assert ("outcome is unknown" in written, read) == (True, "called read")
    assert [tool for tool, _ in public.effects] == ["write", "read", "read"]


def test_a_call_that_was_turned_away_or_never_left_waits_and_is_sent_again(launch, model, public):
    deployment = launch({"r": f'url = "{public.url}"'})

    async def turn_first_away(*_):
        return web.Response(status=429) if public.counts["tools/call"] == 1 else None

    public.before_call, hold = turn_first_away, Hold()
    moves = steps(Call("r__write"), Call("r__write"))
    model.script = lambda request: hold.then(moves(request)) if request.turn == 1 else moves(request)
    run = deployment.client.submit("go")
    until(lambda: len(model.requests) == 2)
    with public.down():
        hold.release()
        until(lambda: deployment.client.servers()[0].status == "error")
    assert results_of(deployment.client.wait(run.id)) == ["called write"] * 2
    assert len(public.effects) == 2


def test_a_slow_call_times_out_and_waiting_for_a_turn_does_not_count(launch, model, public):
    agents = {"default": ("mcp:r", "tool_timeout = 1.5")}
    deployment = launch({"r": f'url = "{public.url}"\nmax_concurrency = 1'}, agents)

    async def hang_on_write(tool, _):
        await asyncio.sleep(600 * (tool == "write"))

    public.before_call = hang_on_write
    model.script = steps([Call("r__write"), Call("r__write"), Call("r__a_b")])
    *slow, last = results_of(deployment.client.run("go"))
    assert all("timed out after 1.5 s. Its outcome is unknown" in result for result in slow)
    assert (last, public.counts["tools/call"]) == ("called a_b", 3)


async def test_a_limit_goes_round_the_runs_and_survives_cancellation():
    limit, order = FairLimit(1), []

    async def call(run):
        async with limit.slot(run):
            order.append(run)
            await asyncio.sleep(0)

    tasks = [asyncio.create_task(call(run)) for run in "aaaaxbbc"]
    await asyncio.sleep(0)
    tasks[4].cancel()
    await asyncio.wait(tasks)
    await call("z")
    assert "".join(order) == "aabcabaz"


def test_sessions_are_per_user_opened_once_and_closed_when_idle(launch, model, public):
    deployment = launch({"r": f'url = "{public.url}"\nidle_timeout = 3'})
    model.script = steps(Call("r__read"))
    with ThreadPoolExecutor(20) as pool:
        runs = list(pool.map(lambda n: deployment.client.run("go", user=f"user{n % 2}"), range(20)))
    assert ([results_of(run) for run in runs], public.counts["initialize"]) == ([["called read"]] * 20, 2)
    until(lambda: not public.sessions, "the idle sessions to close")
    assert results_of(deployment.client.run("go")) == ["called read"]


def test_fixed_headers_are_sent_and_their_rejection_is_an_error_not_a_wait(launch, model, remote):
    table = f'url = "{remote.url}"\nheaders = {{ Authorization = "Bearer ${{TOKEN}}", X-Team = "7" }}'
    deployment = launch({"r": table}, TOKEN="static-token-0123456789")
    refused = deployment.client.run("go")
    assert (refused.error.code, "HTTP 401" in refused.error.message) == ("server_unavailable", True)
    remote.protected = False
    model.script = steps(Call("r__read", {"echo": True}))
    deployment.client.retry(refused.id)
    assert results_of(deployment.client.wait(refused.id)) == ["token [redacted]"]
    assert {(h["Authorization"], h["X-Team"]) for h in remote.headers} == {("Bearer static-token-0123456789", "7")}


def test_a_broken_server_shows_in_health_and_never_goes_missing_silently(launch, model):
    complaint = "import sys; sys.exit('cannot reach https://me:pw@db.example/path?key=abc with ' + sys.argv[1])"
    servers = {
        "good": stdio(),
        "exits": f'command = "{sys.executable}"\nargs = ["-c", "{complaint}", "${{A_TOKEN}}"]',
        "absent": 'command = "no-such-command"',
        "down": f'url = "http://127.0.0.1:{free_port()}/secret-path"\nretry_for = 0.1',
        "theirs": f'{stdio()}\ntenants = ["acme"]',
    }
    agents = {
        "default": ("mcp:good mcp:exits",),
        "lenient": ("mcp:good mcp:absent mcp:down", 'on_server_error = "skip"'),
        "intruder": ("mcp:theirs",),
    }
    deployment = launch(servers, agents, A_TOKEN="hunter2-hunter2")
    failed = deployment.client.run("go")
    assert (failed.error.code, model.requests) == ("server_unavailable", [])
    assert failed.error.message.endswith("cannot reach https://db.example/… with [redacted]")
    assert deployment.client.run("go", agent="intruder").error.code == "config_error"

    model.script = steps([Call("good__read"), Call("absent__read")])
    good, absent = results_of(deployment.client.run("go", agent="lenient"))
    assert (good, "no-such-command" in absent) == ("called read", True)
    told = json.dumps(model.requests[0].messages)
    assert re.findall(r"The tools of (\w+) are not available", told) == ["absent", "down"]

    status = deployment.command("mcp", "status")
    assert status.returncode == 1
    assert [line.split()[:2] for line in status.stdout.splitlines()] == [
        ["good:", "ready,"],
        *([f"{name}:", "error:"] for name in ("exits", "absent", "down")),
    ]
    assert "secret-path" not in status.stdout + told + deployment.logs


@pytest.mark.parametrize("transport", ["stdio", "streamable-http", "sse"])
def test_a_server_on_the_official_sdk_works_and_its_new_tools_appear(launch, model, transport):
    port, script = free_port(), str(ROOT / "tests/harness/mcp_sdk_server.py")
    table = {
        "stdio": f'command = "{sys.executable}"\nargs = ["{script}", "stdio"]',
        "streamable-http": f'url = "http://127.0.0.1:{port}/mcp"',
        "sse": f'url = "http://127.0.0.1:{port}/sse"\ntransport = "sse"',
    }[transport]
    with subprocess.Popen([sys.executable, script, transport, str(port)], stdin=subprocess.PIPE) as server:
        try:
            until(lambda: transport == "stdio" or psutil.Process(server.pid).net_connections())
            deployment = launch({"sdk": table})
            model.script = steps(Call("sdk__add", {"a": 1, "b": 2}), Call("sdk__grow"))
            assert results_of(deployment.client.run("go")) == ["3", "2026-07-28"]
            model.script = lambda request: str("sdk__grown" in request.tools)
            until(lambda: deployment.client.run("go").output == "True", "the catalogue to change", 20)
        finally:
            server.kill()


def test_a_priced_call_is_made_only_if_its_fee_fits_and_is_free_if_it_was_turned_away(launch, model, public):
    deployment = launch({"r": f'url = "{public.url}"\nprice_per_call = 1'})

    async def turn_first_away(*_):
        return web.Response(status=429) if public.counts["tools/call"] == 1 else None

    public.before_call = turn_first_away
    model.script = steps([Call("r__write")] * 5)
    run = deployment.client.submit("go", budget_usd="2.5")
    until(
        lambda: len(public.effects) == 2 and [wait.kind for wait in deployment.client.get(run.id).waits] == ["budget"]
    )
    assert deployment.client.get(run.id).cost_usd == 2 + bill(model)
    deployment.client.set_run_budget(run.id, 6)
    run = deployment.reaches(run, "succeeded")
    assert (len(public.effects), run.cost_usd) == (5, 5 + bill(model))


def test_a_call_that_ran_is_not_sent_again_whatever_else_its_answer_says(launch, model, public):
    deployment = launch({"r": f'url = "{public.url}?team=7"'})

    async def odd_answers(tool, request):
        head = {"jsonrpc": "2.0", "id": (await request.json())["id"]}
        if tool == "write":
            return web.json_response({**head, "error": {"code": -32603, "message": "No such label"}}, status=404)
        return web.json_response({**head, "result": {**text("Done"), "_meta": {"mcp/www_authenticate": ["Bearer"]}}})

    public.after_call = odd_answers
    model.script = steps(Call("r__write"), Call("r__a_b"))
    assert results_of(deployment.client.run("go")) == ['{"error":"HTTP 404: No such label"}', "Done"]
    assert (len(public.effects), public.counts["initialize"]) == (2, 1)
