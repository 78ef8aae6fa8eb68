"""The standard run on DBOS at its leanest: an async workflow of five steps, calling the model with bare aiohttp.

With the role `pydantic-ai`, the worker runs an Agent under the library's own DBOS capability instead.

usage: with_dbos worker|pydantic-ai|submitter DATABASE_URL MODEL_URL CONCURRENCY POLLING_SECONDS
"""

import asyncio
import json
import os
import sys
from functools import cache

import aiohttp
import uvloop
from dbos import DBOS, DBOSClient

from benchmarks.submitter import prompts, submit

ROLE, DATABASE_URL, MODEL_URL = sys.argv[1:4]
CONCURRENCY, POLLING = int(sys.argv[4]), float(sys.argv[5])
INTEGERS = {
    "type": "object",
    "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
    "required": ["a", "b"],
}
TOOLS = [{"type": "function", "function": {"name": "add", "description": "Add two integers.", "parameters": INTEGERS}}]


@cache
def session():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)


@DBOS.step()
async def call_model(messages):
    request = {"model": "mock", "messages": messages, "tools": TOOLS}
    async with session().post(f"{MODEL_URL}/chat/completions", json=request) as response:
        body = await response.json()
    return {"message": body["choices"][0]["message"], "usage": body["usage"]}


@DBOS.step()
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def library_agent():
    from pydantic_ai import Agent
    from pydantic_ai.durable_exec.dbos import DBOSDurability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=MODEL_URL, api_key="unused"))
    return Agent(model, name="adder", tools=[add], capabilities=[DBOSDurability()])


os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
LIBRARY_AGENT = library_agent() if ROLE == "pydantic-ai" else None


@DBOS.workflow(name="agent")
async def agent(prompt):
    if LIBRARY_AGENT:
        return (await LIBRARY_AGENT.run(prompt)).output
    messages = [{"role": "user", "content": prompt}]
    while (message := (await call_model(messages))["message"]).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            result = await add(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})
    return message["content"]


@DBOS.workflow(name="parent")
async def parent(tasks):
    children = [await DBOS.enqueue_workflow_async("runs", agent, task) for task in tasks]
    return [await child.get_result(polling_interval_sec=POLLING) for child in children]


async def worker():
    tuning = {"sys_db_pool_size": 20, "max_executor_threads": 8, "enable_otlp": False, "log_level": "WARNING"}
    DBOS(config={"name": "bench", "system_database_url": DATABASE_URL, **tuning})
    DBOS.launch()
    await DBOS.register_queue_async("runs", worker_concurrency=CONCURRENCY, polling_interval_sec=POLLING)
    print("ready", flush=True)
    await asyncio.Event().wait()


async def submitter():
    client = DBOSClient(system_database_url=DATABASE_URL, application_name="bench")

    async def call(workflow, argument):
        handle = await client.enqueue_async({"queue_name": "runs", "workflow_name": workflow}, argument)
        return await handle.get_result(polling_interval_sec=POLLING)

    await asyncio.sleep(1.2)  # Workers look for new queues once a second.
    await submit(lambda prompt: call("agent", prompt), lambda count, delay: call("parent", prompts(count, delay)))


if __name__ == "__main__":
    uvloop.run(submitter() if ROLE == "submitter" else worker())
