"""`python -m benchmarks.formats`: the CPU of a turn in each wire format, with a short history and a long one."""

import json
import tempfile
from pathlib import Path

from aiohttp import web

from benchmarks.measuring import cpu_seconds, report
from covey.testing.hosting import LoopbackServer
from tests.harness.deployment import Deployment
from tests.harness.providers import anthropic_message
from tests.harness.services import ROOT

MODELS = {"chat": "openai-chat:gpt-4o", "responses": "openai:gpt-5.6", "anthropic": "anthropic:claude-sonnet-4-5"}
CONFIG = """
[models.{0}]
model = "{1}"
base_url = "{2}"
api_key = "unused"
[agents.{0}]
model = "{0}"
tools = ["benchmarks.with_covey:add"]
max_turns = 1000
"""
SUM = {"a": 1, "b": 2}


def chat(turn, more):
    call = {"id": f"c{turn}", "type": "function", "function": {"name": "add", "arguments": json.dumps(SUM)}}
    message = {"role": "assistant", **({"tool_calls": [call]} if more else {"content": "ok"})}
    choices = [{"index": 0, "message": message, "finish_reason": "tool_calls" if more else "stop"}]
    usage = {"prompt_tokens": 50, "completion_tokens": 10, "total_tokens": 60}
    return {"id": "r", "object": "chat.completion", "created": 1, "model": "gpt-4o", "choices": choices, "usage": usage}


def responses(turn, more):
    call = {"type": "function_call", "call_id": f"c{turn}", "name": "add", "arguments": json.dumps(SUM)}
    text = {"type": "output_text", "text": "ok", "annotations": []}
    message = {"type": "message", "role": "assistant", "status": "completed", "content": [text]}
    usage = {"input_tokens": 50, "output_tokens": 10, "total_tokens": 60}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": "r", "object": "response", "created_at": 1, "model": "gpt-5.6", "status": "completed", "usage": usage}
    output = [{"id": f"i{turn}", **(call if more else message)}]
    return {**head, "output": output, "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}


def messages(turn, more):
    call = {"type": "tool_use", "id": f"c{turn}", "name": "add", "input": SUM}
    return anthropic_message(call if more else {"type": "text", "text": "ok"})[1]


class Provider(LoopbackServer):
    """Each run takes `turns` turns."""

    turns = 1

    def routes(self):
        return [web.post("/{path:.*}", self._answer)]

    async def _answer(self, request):
        body = await request.json()
        turn = len(body.get("messages") or body["input"]) // 2
        reply = {"completions": chat, "responses": responses, "messages": messages}[request.path.rpartition("/")[2]]
        return web.json_response(reply(turn, turn + 1 < self.turns))


def measure(deployment, name, runs, turns):
    client, before = deployment.client, cpu_seconds(deployment.workers)
    batch = client.wait_batch(client.submit_batch([str(n) for n in range(runs)], agent=name, max_concurrency=100).id)
    assert (batch.counts["succeeded"], batch.usage.model_calls) == (runs, runs * turns), batch
    return (cpu_seconds(deployment.workers) - before) * 1000 / runs / turns


def main():
    with Provider() as provider, tempfile.TemporaryDirectory() as folder:
        config = "".join(CONFIG.format(name, model, provider.origin) for name, model in MODELS.items())
        with Deployment(Path(folder), config, PYTHONPATH=str(ROOT)) as deployment:
            deployment.start()
            for name in MODELS:
                for runs, provider.turns in ((20, 3), (1000, 3), (20, 100)):
                    used = measure(deployment, name, runs, provider.turns)
                    if runs * provider.turns > 100:  # The first only warms up.
                        report(f"{name}: CPU per turn, of {runs:,} runs of {provider.turns} turns", used, "ms")


if __name__ == "__main__":
    main()
