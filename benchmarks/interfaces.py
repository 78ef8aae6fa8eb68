"""`python -m benchmarks.interfaces`: how long things take that have no peer to compare with."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.__main__ import cpu_seconds
from covey import AsyncClient
from covey.testing import Call, ScriptedModel
from tests.harness.deployment import Deployment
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
[mcp.local]
command = {python}
args = [{server}]
[agents.default]
model = "mock"
tools = ["benchmarks.with_covey:add", "fan_out"]
max_subagents = 10_000
max_turns = 1000
[agents.remote]
model = "mock"
tools = ["mcp:remote/read"]
[agents.local]
model = "mock"
tools = ["mcp:local/read"]
"""


def script(request):
    """The prompt is a tool and a number of turns, or "fan_out" and a number of children."""
    tool, count = request.prompt.split()
    if tool == "fan_out":
        return "ok" if request.turn else fan_out(*["add 0"] * int(count), max_concurrency=200)
    return Call(tool, {"a": 1, "b": 2}) if request.turn < int(count) else "ok"


def show(name, samples):
    print(f"{name:62}{statistics.median(samples) * 1000:9.1f} ms, median of {len(samples)}", flush=True)


def timed(name, action, rounds):
    samples = []
    for _ in range(rounds):
        began = time.perf_counter()
        result = action()
        samples.append(time.perf_counter() - began)
        assert getattr(result, "returncode", 0) == 0, result
        assert getattr(result, "status", "succeeded") == "succeeded", result
    show(name, samples)
    return result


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


def measure(deployment):
    client, command = deployment.client, deployment.fresh_command
    before = cpu_seconds(deployment.workers)
    time.sleep(10)
    print(f"{'An idle worker':62}{(cpu_seconds(deployment.workers) - before) * 10:9.1f} % of a core, over 10 s")
    timed("SDK: a run of one model call", lambda: client.run("add 0"), 50)
    timed("HTTP: the same", lambda: deployment.http.post("/v1/runs?wait=60", json={"input": "add 0"}), 50)
    timed("CLI: the same", lambda: command("run", "add 0"), 5)
    long = timed("A run of 200 turns", lambda: client.run("add 199"), 3)
    timed("Its transcript", lambda: client.messages(long.id), 10)
    timed("A fan-out to 1,000 children", lambda: client.run("fan_out 1000"), 3)
    wide = timed("A fan-out to 10,000 children", lambda: client.run("fan_out 10000"), 1)
    timed("Getting its root, with the tree's totals", lambda: client.get(wide.id), 10)
    timed("CLI: listing runs", lambda: command("runs", "list"), 5)
    timed("A run of 10 calls to a stdio MCP server", lambda: client.run("local__read 10", agent="local"), 10)
    show(
        "Consent to the first resume, with 1,000 runs parked", [first_resume(deployment, f"user{n}") for n in range(3)]
    )
    timed(
        "A run of 10 calls to an OAuth MCP server",
        lambda: client.run("remote__read 10", agent="remote", user="user0"),
        10,
    )


def main():
    with (
        ScriptedModel(script, record=False) as model,
        Remote() as remote,
        Postgres(fsync=True) as postgres,
        Redis() as redis,
    ):
        paths = {"python": json.dumps(sys.executable), "server": json.dumps(str(ROOT / "tests/harness/mcp_tools.py"))}
        config = CONFIG.format(model=model.url, remote=remote.url, **paths)
        for mode, urls in {"Embedded": (), "Cluster": (postgres.new_database(), redis.url)}.items():
            print(f"\n{mode}")
            with (
                tempfile.TemporaryDirectory() as folder,
                Deployment(Path(folder), config, *urls, PYTHONPATH=str(ROOT)) as deployment,
            ):
                if not urls:
                    timed("CLI: --help", lambda: deployment.fresh_command("--help"), 5)
                    timed(
                        "CLI: a run of one model call, with no server running",
                        lambda: deployment.fresh_command("run", "add 0"),
                        5,
                    )
                deployment.start()
                measure(deployment)


if __name__ == "__main__":
    main()
