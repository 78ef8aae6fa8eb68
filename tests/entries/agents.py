"""pydantic-ai agents that know nothing of Covey."""

import asyncio
import os

from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, ModelRetry, RunContext, ToolReturn
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelRequest, ModelResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.entries.flows import gate, mark, read


def own(name):
    return OpenAIChatModel(name, provider=OpenAIProvider(base_url=os.environ["MODEL_URL"], api_key="none"))


def is_evasive(reply: ModelResponse) -> bool:
    return reply.text == "No comment."


class Report(BaseModel):
    seen: list[str]


helper = Agent(own("spare"), instructions="You help.")
researcher = Agent(own("main"), output_type=Report, instructions="You research.")
modelless = Agent(system_prompt="You chat.")
wary = Agent(FallbackModel(own("main"), own("spare"), fallback_on=(ModelHTTPError, is_evasive)))
stranger = Agent(own("unknown"))


@researcher.tool_plain
def note(path: str, text: str) -> dict:
    if not text:
        raise ModelRetry("Give a text.")
    return {"noted": mark(path, text)}


@researcher.tool_plain
async def hold(path: str) -> str:
    return await gate(path, "hold")


@researcher.tool_plain(requires_approval=True)
def publish(path: str) -> str:
    return mark(path, "publish")


@researcher.tool_plain
def load(path: str) -> str:
    return read(path)


@researcher.tool_plain
def draw(wrapped: bool):
    image = BinaryContent(b"\x89PNG\xff", media_type="image/png")
    return ToolReturn({"mean": float("nan")}, content=[image], metadata=object()) if wrapped else image


@researcher.tool(metadata={"idempotent": True})
async def consult(ctx: RunContext, task: str) -> list[str]:
    return [(await helper.run(f"{task} {number}")).output for number in range(2)]


@researcher.tool_plain(metadata={"idempotent": True})
async def poll(model: str, count: int) -> int:
    agent = Agent(own(model))
    return len(await asyncio.gather(*(agent.run(str(number)) for number in range(count))))


@researcher.tool
async def delegate(ctx: RunContext, task: str) -> str:
    return (await helper.run(task, usage=ctx.usage)).output


@researcher.tool_plain
def delegate_in_a_thread(task: str) -> str:
    return asyncio.run(Agent(own("spare")).run(task)).output


@researcher.tool_plain
async def go_direct(task: str) -> str:
    return (await model_request(own("spare"), [ModelRequest.user_text_prompt(task)])).text


async def streamed(ctx, text):
    async with helper.run_stream(text) as result:
        first = await result.get_output()
    await ctx.ask("Go on?")
    return [first, (await modelless.run("second")).output]
