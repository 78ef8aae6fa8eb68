"""The standard run on Temporal: model calls are activities on bare aiohttp, and the tool is a local activity."""

import asyncio
import sys
import uuid

import uvloop
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.peers.standard import SETTINGS, add, call_model
from benchmarks.peers.temporal_flows import Agent, Parent
from benchmarks.submitter import prompts, submit


async def worker():
    async with Worker(
        await Client.connect(SETTINGS.address),
        task_queue="runs",
        workflows=[Agent, Parent],
        activities=[activity.defn(call_model), activity.defn(add)],
        max_concurrent_activities=max(500, SETTINGS.concurrency),
        max_cached_workflows=SETTINGS.runs + 1000,
    ):
        print("ready", flush=True)
        await asyncio.Event().wait()


async def submitter():
    client, starting = await Client.connect(SETTINGS.address), asyncio.Semaphore(20)

    async def call(flow, argument):
        async with starting:
            handle = await client.start_workflow(flow.run, argument, id=uuid.uuid4().hex, task_queue="runs")
        return await handle.result()

    await submit(lambda prompt: call(Agent, prompt), lambda count, delay: call(Parent, prompts(count, delay)))


if __name__ == "__main__":
    uvloop.run(submitter() if sys.argv[1] == "submitter" else worker())
