"""Temporal's workflows. Its sandbox imports this module anew for each run."""

import asyncio
from datetime import timedelta

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from benchmarks.peers.standard import converse

LIMIT = {"start_to_close_timeout": timedelta(seconds=30)}


@workflow.defn
class Agent:
    @workflow.run
    async def run(self, prompt: str) -> str:
        return await converse(
            prompt,
            lambda messages: workflow.execute_activity("call_model", messages, **LIMIT),
            lambda a, b: workflow.execute_local_activity("add", args=[a, b], **LIMIT),
        )


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, prompts: list[str]) -> list[str]:
        return await asyncio.gather(*(workflow.execute_child_workflow(Agent.run, prompt) for prompt in prompts))
