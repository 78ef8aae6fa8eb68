"""The standard run on Covey, through the HTTP API, with default settings."""

import uvloop

from benchmarks.submitter import submit
from covey import AsyncClient, tool


@tool
async def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


def config(model_url):
    return f"""
[models.mock]
model = "openai-chat:mock"
base_url = "{model_url}"
price = {{ input = 3, output = 15 }}

[agents.default]
model = "mock"
tools = ["benchmarks.with_covey:add"]

[agents.parent]
model = "mock"
tools = ["fan_out"]
subagents = ["default"]
max_subagents = 100_000
"""


async def main():
    async with AsyncClient() as client:

        async def run_one(prompt):
            return (await client.run(prompt)).output

        async def fan_out(count, delay):
            parent = await client.run(f"fan-out {count} {delay}", agent="parent")
            return [child.output for child in await client.children(parent.id)]

        async def run_batch(prompts):
            batch = await client.submit_batch(prompts, max_concurrency=len(prompts))
            await client.wait_batch(batch.id)
            return [result.output async for result in client.results(batch.id)]

        await submit(run_one, fan_out, run_batch)


if __name__ == "__main__":
    uvloop.run(main())
