"""The standard run on DBOS at its leanest: an async workflow of five steps, calling the model with bare aiohttp.

With `library` set, the worker runs an Agent of Pydantic AI under that library's own DBOS capability instead.
"""

import asyncio
import os
import sys

import uvloop
from dbos import DBOS, DBOSClient

from benchmarks.peers import standard
from benchmarks.peers.standard import SETTINGS
from benchmarks.submitter import prompts, submit

POLLING = 0.01 if SETTINGS.mode == "one by one" else 0.05
call_model, add = DBOS.step()(standard.call_model), DBOS.step()(standard.add)


def library_agent():
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
    from pydantic_ai import Agent
    from pydantic_ai.durable_exec.dbos import DBOSDurability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=SETTINGS.model_url, api_key="unused"))
    return Agent(model, name="adder", tools=[add], capabilities=[DBOSDurability()])


LIBRARY_AGENT = library_agent() if SETTINGS.library and sys.argv[1] == "worker" else None


@DBOS.workflow(name="agent")
async def agent(prompt):
    if LIBRARY_AGENT:
        return (await LIBRARY_AGENT.run(prompt)).output
    return await standard.converse(prompt, call_model, add)


@DBOS.workflow(name="parent")
async def parent(tasks):
    children = [await DBOS.enqueue_workflow_async("runs", agent, task) for task in tasks]
    return [await child.get_result(polling_interval_sec=POLLING) for child in children]


async def worker():
    tuning = {"sys_db_pool_size": 20, "max_executor_threads": 8, "enable_otlp": False, "log_level": "WARNING"}
    DBOS(config={"name": "bench", "system_database_url": SETTINGS.database_url, **tuning})
    DBOS.launch()
    await DBOS.register_queue_async("runs", worker_concurrency=SETTINGS.concurrency, polling_interval_sec=POLLING)
    print("ready", flush=True)
    await asyncio.Event().wait()


async def submitter():
    client = DBOSClient(system_database_url=SETTINGS.database_url, application_name="bench")

    async def call(workflow, argument):
        handle = await client.enqueue_async({"queue_name": "runs", "workflow_name": workflow}, argument)
        return await handle.get_result(polling_interval_sec=POLLING)

    await asyncio.sleep(1.2)  # Workers look for new queues once a second.
    await submit(lambda prompt: call("agent", prompt), lambda count, delay: call("parent", prompts(count, delay)))


if __name__ == "__main__":
    uvloop.run(submitter() if sys.argv[1] == "submitter" else worker())
