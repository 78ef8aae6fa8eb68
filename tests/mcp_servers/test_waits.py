"""Runs that wait for a connection."""

import asyncio
from collections import Counter

import pytest
from aiohttp import web

from covey import ApiError, AsyncClient
from covey.testing import Call
from tests.conftest import BOTH
from tests.harness.mcp_remote import Browser, Remote, consent
from tests.harness.project import fan_out, steps
from tests.harness.waiting import until
from tests.mcp_servers.conftest import results_of

READ = Call("r__read")


@pytest.mark.parametrize("kind", BOTH)
def test_one_consent_wakes_all_of_that_users_runs_and_nobody_elses(launch, kind, model, remote):
    deployment = launch({"r": f'url = "{remote.url}"'}, kind=kind)
    model.script = steps(READ)
    *anas, bos, nobodys = (deployment.client.run("go", user=user) for user in ("ana", "ana", "bo", None))
    [wait] = anas[0].waits
    assert (anas[0].status, wait.kind, wait.server, wait.user, wait.scopes) == (
        "waiting",
        "connection",
        "r",
        "ana",
        ["read"],
    )
    assert (model.requests, deployment.client.servers(user="ana")[0].status) == ([], "authorization_required")
    assert deployment.client.waits(user="ana").data == [wait, *anas[1].waits]
    assert "r is connected" in consent(wait.url).text
    assert [results_of(deployment.client.wait(run.id)) for run in anas] == [["called read"]] * 2
    assert [deployment.client.get(run.id) for run in (bos, nobodys)] == [bos, nobodys]
    assert remote.effects == [("read", "ana@example.com")] * 2
    assert deployment.client.servers(user="ana")[0].status == "ready"


@pytest.mark.parametrize("in_result", [False, True], ids=["401", "_meta"])
def test_a_run_continues_from_the_very_call_that_parked(launch, model, remote, marks, in_result):
    remote.open_listing, remote.challenge_in_result = True, in_result
    deployment = launch({"r": f'url = "{remote.url}"'}, {"default": ("mcp:r tests.harness.tools:effect",)})
    effects = marks()
    model.script = steps([effects.call("effect"), Call("r__a_b")])
    run = deployment.client.run("go", user="ana")
    consent(run.waits[0].url)
    assert results_of(deployment.client.wait(run.id)) == ["done", "called a_b"]
    remote.access.clear()  # A token that is merely stale is refreshed, with no wait.
    assert results_of(deployment.client.run("go", user="ana")) == ["done", "called a_b"]
    assert (len(effects.pids), len(remote.effects), len(model.requests)) == (2, 2, 4)


@pytest.mark.parametrize("in_result", [False, True], ids=["403", "_meta"])
def test_a_call_that_needs_more_scope_parks_and_asks_for_both(launch, model, remote, in_result):
    remote.challenge_in_result = in_result
    deployment = launch({"r": f'url = "{remote.url}"'})
    model.script = steps(READ, Call("r__write"))
    run = deployment.client.run("go", user="ana")
    consent(run.waits[0].url)
    [wait] = deployment.client.wait(run.id).waits
    assert wait.scopes == ["write"]
    assert "<code>read</code><code>write</code>" in Browser().get(wait.url).text
    consent(wait.url)
    assert results_of(deployment.client.wait(run.id)) == ["called read", "called write"]
    assert [asked["scope"] for asked in remote.authorizations] == ["read", "read write"]
    assert len(remote.effects) == 2


def test_each_of_several_servers_is_connected_or_skipped_alone_and_the_model_is_told(launch, model, remote):
    with Remote() as other:
        deployment = launch({"r": f'url = "{remote.url}"', "o": f'url = "{other.url}"'})
        model.script = steps([READ, Call("o__read")])
        run, bystander = deployment.client.run("go", user="ana"), deployment.client.run("go", user="ana")
        waits = {wait.server: wait for wait in run.waits}
        assert "goes on without o" in deployment.command("waits", "skip", waits["o"].id, "--reason", "Not today").stdout
        assert deployment.reaches(run, "waiting").waits == [waits["r"]]
        consent(waits["r"].url)
        read, skipped = results_of(deployment.client.wait(run.id))
        assert (read, "Not today" in skipped) == ("called read", True)
        assert "The tools of o are not available" in model.requests[0].messages[0]["content"]
        assert [wait.server for wait in deployment.reaches(bystander, "waiting").waits] == ["o"]
        assert not any("Authorization" in headers for headers in other.headers)
        with pytest.raises(ApiError) as refused:
            deployment.client.skip(waits["o"].id)
        assert (refused.value.status, refused.value.code) == (409, "wait_closed")


def test_skipping_a_call_that_needs_more_scope_keeps_the_servers_other_tools(launch, model, remote):
    deployment = launch({"r": f'url = "{remote.url}"'})
    consent(deployment.client.connect("r").url)
    model.script = steps(Call("r__write"), Call("r__write"), READ)
    run = deployment.client.run("go")
    deployment.client.skip(run.waits[0].id)
    first, second, read = results_of(deployment.client.wait(run.id))
    assert ("chose not to" in first, second, read) == (True, first, "called read")


def test_an_agent_may_fail_or_skip_in_place_of_waiting_and_a_wait_expires(launch, model, remote):
    agents = {
        "failing": ("mcp:r", 'on_missing_connection = "fail"'),
        "skipping": ("mcp:r", 'on_missing_connection = "skip"'),
        "hasty": ("mcp:r", "wait_timeout = 2"),
    }
    deployment = launch({"r": f'url = "{remote.url}"'}, agents)
    failed, skipped, expiring = (deployment.client.run("go", agent=agent) for agent in agents)
    assert (failed.error.code, skipped.output) == ("connection_required", "ok")
    assert "The tools of r are not available" in model.requests[0].messages[0]["content"]
    assert deployment.reaches(expiring, "failed").error.code == "wait_expired"
    assert Browser().get(expiring.waits[0].url).status_code == 410
    consent(deployment.client.connect("r").url)
    deployment.client.retry(failed.id)
    assert deployment.client.wait(failed.id).output == "ok"


@pytest.mark.parametrize("kind", BOTH)
def test_a_root_shows_its_subagents_waits_and_one_consent_serves_the_tree(launch, kind, model, remote):
    remote.open_listing = True
    deployment = launch({"r": f'url = "{remote.url}"'}, kind=kind)
    scripts = {"root": steps(fan_out("middle")), "middle": steps(fan_out("leaf", "leaf")), "leaf": steps(READ)}
    model.script = lambda request: scripts[request.prompt](request)
    run = deployment.client.run("root", user="ana")
    wait = next(wait for wait in run.waits if wait.kind == "connection")
    assert deployment.client.get(wait.run_id).input == "leaf"
    consent(wait.url)
    assert (deployment.reaches(run, "succeeded").waits, len(remote.effects)) == ([], 2)


def test_subagents_do_not_wait_for_a_server_that_was_skipped_for_their_parent(launch, model, remote):
    deployment = launch({"r": f'url = "{remote.url}"'})
    moves = steps([fan_out("child"), fan_out("child", context="fresh")])
    model.script = lambda request: moves(request) if request.prompt == "root" else "ok"
    run = deployment.client.run("root")
    deployment.client.skip(run.waits[0].id, "No thanks")
    assert deployment.client.wait(run.id).status == "succeeded"
    assert len({request.messages[0]["content"] for request in model.requests}) == 1


def test_a_consent_that_comes_while_the_run_is_on_its_way_to_park_is_not_missed(launch, model, remote, marks):
    remote.open_listing = True
    deployment = launch({"r": f'url = "{remote.url}"'}, {"default": ("mcp:r tests.harness.tools:gated",)}, "postgresql")
    gate = marks()
    model.script = steps([READ, gate.call("gated")])
    run = deployment.client.submit("go")
    until(lambda: gate.pids and deployment.client.servers()[0].status == "authorization_required")
    consent(deployment.client.connect("r").url)
    gate.open_gate()
    assert results_of(deployment.client.wait(run.id)) == ["called read", "passed"]


@pytest.mark.timeout(400)
def test_a_thousand_parked_runs_outlive_every_process_and_finish_on_one_consent(launch, redis, model, remote):
    remote.open_listing = True
    agents = {"default": ("mcp:r/read tests.harness.tools:add",)}
    deployment = launch({"r": f'url = "{remote.url}"'}, agents, "postgresql", ["--concurrency", 25])
    model.script = steps([Call("add", {"a": 1, "b": 2}), READ])

    async def on_all(method, arguments, **options):
        async with AsyncClient(deployment.url, deployment.api_key) as client:
            slots = asyncio.Semaphore(100)

            async def one(argument):
                async with slots:
                    return await getattr(client, method)(argument, **options)

            return await asyncio.gather(*map(one, arguments))

    runs = asyncio.run(on_all("run", [f"run {n}" for n in range(1000)], user="ana"))
    assert {run.status for run in runs} == {"waiting"}
    assert (deployment.client.workers()[0].running, redis.client.keys("covey.default*")) == (0, [])
    deployment.api.end()
    deployment.workers[0].end()
    redis.restart(empty=True)
    deployment.start_api()
    deployment.start_worker("--concurrency", 25)
    consent(runs[500].waits[0].url)
    finished = asyncio.run(on_all("wait", [run.id for run in runs]))
    assert [results_of(run) for run in finished] == [["3", "called read"]] * 1000
    assert Counter(Counter((request.prompt, request.turn) for request in model.requests).values()) == {1: 2000}
    assert (len(remote.effects), len(remote.authorizations)) == (1000, 1)
    assert [e.data["name"] for e in deployment.events(runs[0], "tool.started")] == ["add", "r__read", "r__read"]


def test_parallel_calls_ask_for_their_scopes_together_and_the_wait_is_no_part_of_an_outage(launch, model, remote):
    deployment = launch({"r": f'url = "{remote.url}"\nretry_for = 0.001'})
    consent(deployment.client.connect("r").url)
    model.script, asked = steps([Call("r__a_b"), READ]), Counter()

    async def refuse(tool, _):
        asked[tool] += 1
        if tool == "read" and asked[tool] in (1, 3):
            return web.Response(status=429)
        challenge = {"WWW-Authenticate": f'Bearer error="insufficient_scope", scope="{tool}-more"'}
        return web.Response(status=403, headers=challenge) if len(remote.authorizations) == 1 else None

    remote.before_call = refuse
    run = deployment.client.submit("go")
    until(lambda: asked["read"] == 2)
    [wait] = deployment.reaches(run, "waiting").waits
    assert sorted(wait.scopes) == ["a_b-more", "read-more"]
    consent(wait.url)
    assert results_of(deployment.client.wait(run.id)) == ["called a_b", "called read"]


def test_nobody_is_asked_for_a_scope_that_they_have_granted(launch, model, remote):
    deployment = launch({"r": f'url = "{remote.url}"'})
    consent(deployment.client.connect("r").url)

    async def refuse(*_):
        return web.Response(status=403, headers={"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="read"'})

    remote.before_call, model.script = refuse, steps(READ)
    assert "refuses a token that has the scopes" in results_of(deployment.client.run("go"))[0]


def test_a_fee_that_is_given_back_does_not_wake_a_run_that_waits_for_consent(launch, model, remote):
    remote.open_listing = True
    deployment = launch({"r": f'url = "{remote.url}"\nprice_per_call = 1'})
    model.script = steps([READ, READ])
    run = deployment.client.run("go", budget_usd="1.5")
    assert [wait.kind for wait in run.waits] == ["connection"]
    consent(run.waits[0].url)
    assert [wait.kind for wait in deployment.client.wait(run.id).waits] == ["budget"]
    assert len(remote.effects) == 1
