"""The standard run on LangGraph, with each checkpoint stored in PostgreSQL before the next step. It has no queue."""

import asyncio
import uuid

import uvloop
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.peers.standard import SETTINGS, add
from benchmarks.submitter import submit


async def main():
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(SETTINGS.database_url, min_size=20, timeout=60, kwargs=options, open=False) as pool:
        await (saver := AsyncPostgresSaver(pool)).setup()
        model = ChatOpenAI(model="mock", base_url=SETTINGS.model_url, api_key="unused", use_responses_api=False)
        agent, slots = create_agent(model, [tool(add)], checkpointer=saver), asyncio.Semaphore(SETTINGS.concurrency)

        async def run_one(prompt):
            asked, thread = {"messages": [{"role": "user", "content": prompt}]}, {"thread_id": uuid.uuid4().hex}
            async with slots:
                state = await agent.ainvoke(asked, {"configurable": thread}, durability="sync")
            return state["messages"][-1].content

        await submit(run_one, None)


if __name__ == "__main__":
    uvloop.run(main())
