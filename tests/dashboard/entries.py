"""Users' own code, for the transcripts that it leaves."""

from pydantic_ai import Agent

agent = Agent()


@agent.tool_plain
def double(number: int) -> dict:
    return {"twice": 2 * number}


def count(text):
    return len(text)


async def pipeline(ctx, input):
    length = await ctx.step("measure", count, input)
    answer = await ctx.run("a part", agent="reader")
    publish = await ctx.ask("Publish it?", {"type": "boolean"})
    return f"{length} {answer} {publish}"
