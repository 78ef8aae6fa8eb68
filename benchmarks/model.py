"""The standard run's model, in a process of its own: two calls of add(1, 2), then the answer."""

import asyncio
import sys

import uvloop

from benchmarks.submitter import prompts
from covey.testing import Call, Reply, ScriptedModel, Tokens

TOKENS = Tokens(50, 10)


def script(request):
    if request.prompt.startswith("fan-out"):
        _, count, delay = request.prompt.split()
        fan_out = {"tasks": prompts(int(count), delay), "agent": "default", "max_concurrency": int(count)}
        return (
            Reply("joined", tokens=TOKENS) if request.turn else Reply(calls=[Call("fan_out", fan_out)], tokens=TOKENS)
        )
    delay = float(request.prompt.split()[0])
    if request.turn < 2:
        return Reply(calls=[Call("add", '{"a":1,"b":2}')], tokens=TOKENS, delay=delay)
    return Reply(f"done: {request.results[-1]}", tokens=TOKENS, delay=delay)


if __name__ == "__main__":
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    with ScriptedModel(script, record=False) as model:
        print(model.url, flush=True)
        sys.stdin.read()
