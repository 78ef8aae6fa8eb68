from pydantic_ai import Agent

agent = Agent(instructions="You add.")


@agent.tool_plain
def add(a: int, b: int) -> int:
    return a + b
