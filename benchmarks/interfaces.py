"""`python -m benchmarks.interfaces [PART...]`: how long things take that have no peer to compare with."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.measuring import cpu_seconds, median_ms, report
from covey import AsyncClient
from covey.testing import Call, Reply, ScriptedModel, Tokens
from tests.harness.deployment import Deployment
from tests.harness.mcp_catalogue import Catalogue
from tests.harness.mcp_remote import Browser, Remote
from tests.harness.project import fan_out
from tests.harness.services import ROOT, Postgres, Redis

CONFIG = """
[models.mock]
model = "openai-chat:mock"
base_url = "{model}"
price = {{ input = 3, output = 15 }}
[mcp.remote]
url = "{remote}"
[mcp.of100]
url = "{of100}"
[mcp.of1000]
url = "{of1000}"
[mcp.local]
command = {python}
args = [{server}]
[agents.default]
model = "mock"
tools = ["benchmarks.with_covey:add", "fan_out"]
max_subagents = 10_000
max_turns = 2000
[agents.of100]
model = "mock"
tools = ["benchmarks.with_covey:add", "mcp:of100"]
gateway = false
[agents.of1000]
model = "mock"
tools = ["benchmarks.with_covey:add", "mcp:of1000"]
gateway = false
[agents.remote]
model = "mock"
tools = ["mcp:remote/read"]
[agents.local]
model = "mock"
tools = ["mcp:local/read"]
"""


def script(request):
    """The prompt is a tool and a number of turns, "fan_out" and a number of children, or "say" and one of words."""
    tool, count = request.prompt.split()
    if tool == "say":
        return Reply("word " * int(count), tokens=Tokens(10, 10))
    if tool == "fan_out":
        return "ok" if request.turn else fan_out(*["add 0"] * int(count), max_concurrency=200)
    return Call(tool, {"a": 1, "b": 2}) if request.turn < int(count) else "ok"


def timed(deployment, name, action, rounds):
    results, before = [], cpu_seconds(deployment.processes)
    took = median_ms(lambda: results.append(action()), rounds)
    for result in results:
        assert getattr(result, "returncode", 0) == 0, result
        assert getattr(result, "status", "succeeded") == "succeeded", result
    used = (cpu_seconds(deployment.processes) - before) * 1000 / rounds
    report(name, took, f"ms, median of {rounds}; {used:.0f} ms of CPU in the API and the worker")
    return results[-1]


def streamed(client, words):
    run = client.submit(f"say {words}", stream=True)
    *events, last = client.events(run.id)
    assert last.type == "run.succeeded"
    assert any(event.type == "model.delta" for event in events)


def first_resume(deployment, user):
    """From the browser's request of the callback until the first of 1,000 parked runs has been claimed again."""

    async def on_all(action, arguments):
        async with AsyncClient(deployment.url, deployment.api_key) as client:
            return await asyncio.gather(*(action(client, argument) for argument in arguments))

    async def resumed_at(client, run):
        return [event async for event in client.events(run.id) if event.type == "run.resumed"][0].created_at  # noqa: RUF015

    runs = asyncio.run(on_all(lambda client, _: client.run("remote__read 1", agent="remote", user=user), range(1000)))
    with Browser() as browser:
        callback = browser.authorize(runs[0].waits[0].url)
        sent = time.time()
        browser.get(callback).raise_for_status()
    assert {run.status for run in asyncio.run(on_all(lambda client, run: client.wait(run.id), runs))} == {"succeeded"}
    return min(asyncio.run(on_all(resumed_at, runs))).timestamp() - sent


def single_runs(d, timed):
    before = cpu_seconds(d.workers)
    time.sleep(20)
    report("An idle worker, over 20 s", (cpu_seconds(d.workers) - before) * 5, "% of a core")
    timed("SDK: a run of one model call", lambda: d.client.run("add 0"), 50)
    timed("HTTP: the same", lambda: d.http.post("/v1/runs?wait=60", json={"input": "add 0"}), 50)
    timed("CLI: the same", lambda: d.fresh_command("run", "add 0"), 5)
    timed("CLI: listing runs", lambda: d.fresh_command("runs", "list"), 5)


def histories(d, timed):
    for turns in (200, 2000):
        long = timed(f"A run of {turns:,} turns", partial(d.client.run, f"add {turns - 1}"), 1 + 2 * (turns == 200))
        timed("  its transcript", partial(d.client.messages, long.id), 10)
        timed("  its events", lambda long=long: list(d.client.events(long.id)), 3)
        timed("  CLI: showing it", partial(d.fresh_command, "runs", "show", long.id), 3)
    session = d.client.create_session()
    for count, more in ((20, 20), (200, 170)):
        for _ in range(more):
            d.client.run("say 50", session_id=session.id)
        timed(f"A session's next turn, after {count}", lambda: d.client.run("say 50", session_id=session.id), 10)


def streams(d, timed):
    for words in (500, 5000):
        timed(f"A streamed reply of {words:,} chunks, to its last event", partial(streamed, d.client, words), 5)
        timed("  by the CLI", partial(d.fresh_command, "run", "--stream", f"say {words}"), 3)


def trees(d, timed):
    timed("A fan-out to 1,000 children", lambda: d.client.run("fan_out 1000"), 3)
    wide = timed("A fan-out to 10,000 children", lambda: d.client.run("fan_out 10000"), 1)
    timed("  getting its root, with the tree's totals", lambda: d.client.get(wide.id), 10)
    timed("  getting its children", lambda: d.client.children(wide.id), 3)
    timed("  CLI: showing it", lambda: d.fresh_command("runs", "show", wide.id), 3)


def tools(d, timed):
    timed("A run of 10 calls to a Python tool", lambda: d.client.run("add 10"), 10)
    for count in (100, 1000):
        timed(f"  with {count:,} MCP tools shown too", partial(d.client.run, "add 10", agent=f"of{count}"), 5)
    timed("A run of 10 calls to a stdio MCP server", lambda: d.client.run("local__read 10", agent="local"), 10)
    resumes = [first_resume(d, f"user{n}") for n in range(3)]
    report("Consent to the first resume, with 1,000 runs parked", 1000 * statistics.median(resumes), "ms, median of 3")
    remote = partial(d.client.run, "remote__read 10", agent="remote", user="user0")
    timed("A run of 10 calls to an OAuth MCP server", remote, 10)


PARTS = {part.__name__: part for part in (single_runs, histories, streams, trees, tools)}


def main():
    with (
        ScriptedModel(script, record=False) as model,
        Remote() as remote,
        Catalogue(100) as of100,
        Catalogue(1000) as of1000,
        Postgres(fsync=True) as postgres,
        Redis() as redis,
    ):
        paths = {"python": json.dumps(sys.executable), "server": json.dumps(str(ROOT / "tests/harness/mcp_tools.py"))}
        config = CONFIG.format(model=model.url, remote=remote.url, of100=of100.url, of1000=of1000.url, **paths)
        for mode, urls in {"Embedded": (), "Cluster": (postgres.new_database(), redis.url)}.items():
            print(f"\n{mode}")
            with (
                tempfile.TemporaryDirectory() as folder,
                Deployment(Path(folder), config, *urls, PYTHONPATH=str(ROOT)) as deployment,
            ):
                timing = partial(timed, deployment)
                if not urls:
                    timing("CLI: --help", partial(deployment.fresh_command, "--help"), 5)
                    timing("CLI: a run with no server running", partial(deployment.fresh_command, "run", "add 0"), 5)
                deployment.start()
                for name in sys.argv[1:] or PARTS:
                    PARTS[name](deployment, timing)


if __name__ == "__main__":
    main()
