from pydantic_ai import Agent

agent = Agent(instructions="You add.")


@agent.tool_plain
def add(a: int, b: int) -> int:
    return a + b


async def on_start(ctx, text):
    if ctx.agent == "guarded" and not await ctx.run("may I?", agent="plain"):
        raise PermissionError
