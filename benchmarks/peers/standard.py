"""The standard run as a peer's user would write it by hand, and the settings that each peer's process is given."""

import json
import os
from functools import cache
from types import SimpleNamespace

import aiohttp

SETTINGS = SimpleNamespace(**json.loads(os.environ["PEER"]))
URL = f"{SETTINGS.model_url}/chat/completions"
_INTEGERS = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
    "required": ["a", "b"],
}
_TOOLS = [
    {"type": "function", "function": {"name": "add", "description": "Add two integers.", "parameters": _INTEGERS}}
]


def request_for(messages):
    return {"model": "mock", "messages": messages, "tools": _TOOLS}


def reply_in(body):
    return {"message": body["choices"][0]["message"], "usage": body["usage"]}


def arguments_of(call):
    return json.loads(call["function"]["arguments"])


def result_message(call, result):
    return {"role": "tool", "tool_call_id": call["id"], "content": str(result)}


@cache
def _session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)


async def call_model(messages: list) -> dict:
    async with _session().post(URL, json=request_for(messages)) as response:
        return reply_in(await response.json())


async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


async def converse(prompt, call_model, add):
    """With the two functions above, as the peer has made them durable."""
    messages = [{"role": "user", "content": prompt}]
    while (message := (await call_model(messages))["message"]).get("tool_calls"):
        messages.append(message)
        messages += [result_message(call, await add(**arguments_of(call))) for call in message["tool_calls"]]
    return message["content"]
