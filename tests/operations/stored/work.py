"""The tools and the script of the stored runs. The database names them, so they keep their names."""

import asyncio
import json

from covey.testing import Call, Failure, Reply, Tokens


async def mark(name: str) -> str:
    with open("marks", "a") as file:
        print(name, file=file)
    if name == "cut off":
        await asyncio.Future()
    return f"marked {name}"


async def pay(name: str) -> str:
    return await mark(name)


async def flow(ctx, input):
    return json.dumps([await ctx.step("first", mark, "before asking"), await ctx.ask("Go on?")])


MOVES = {
    "finished": [Call("mark", {"name": "finished"})],
    "tree": [Call("fan_out", {"tasks": ["quick child", "careful child"]})],
    "careful child": [[Call("mark", {"name": "before paying"}), Call("pay", {"name": "paid"})]],
    "poor": [Call("mark", {"name": "within budget"})],
    "running": [Call("mark", {"name": "cut off"})],
}


def script(request):
    """Every reply costs one cent. The last lists the tools' results, or else the conversation's prompts."""
    moves, tokens = MOVES.get(request.prompt, []), Tokens(50, 100)
    if request.prompt == "failed":
        return Failure(400, "refused")
    if request.turn < len(moves):
        move = moves[request.turn]
        return Reply(calls=move if isinstance(move, list) else [move], tokens=tokens)
    prompts = [message["content"] for message in request.messages if message["role"] == "user"]
    return Reply(json.dumps(request.results or prompts), tokens=tokens)
