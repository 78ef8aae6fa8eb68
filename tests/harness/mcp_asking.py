"""MCP servers on stdio that ask for input. usage: sdk STATE_SECONDS | legacy"""

import json
import sys
from typing import Annotated


def serve_sdk(ttl):
    from mcp import types
    from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
    from mcp.server.request_state import RequestStateSecurity
    from pydantic import BaseModel

    server = MCPServer("asking", request_state_security=RequestStateSecurity(keys=[b"k" * 32], ttl=ttl))

    class Seats(BaseModel):
        count: int

    class Meal(BaseModel):
        dish: str

    def seats():
        return Elicit("How many seats?", Seats)

    def meal(party: Annotated[Seats, Resolve(seats)]):
        return Elicit(f"Which dish for {party.count}?", Meal)

    @server.tool()
    def book(path: str, party: Annotated[Seats, Resolve(seats)], food: Annotated[Meal, Resolve(meal)]) -> str:
        with open(path, "a") as marks:
            print(1, file=marks)
        return f"{party.count} for {food.dish}"

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def quote(party: Annotated[Seats, Resolve(seats)]) -> str:
        return f"{party.count * 10} dollars"

    @server.tool()
    def relay(request: dict, ctx: Context, endless: bool = False) -> str | types.InputRequiredResult:
        if ctx.input_responses and not endless:
            return ctx.input_responses["q"].action
        return types.InputRequiredResult.model_validate(
            {"inputRequests": {"q": request}} if request else {"requestState": "s"}
        )

    server.run("stdio")


def serve_legacy():
    from mcp_tools import answer, text

    def call(*_):
        params = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
        print(json.dumps({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create", "params": params}), flush=True)
        return text(f"heard {json.loads(sys.stdin.readline())['result']['action']}")

    while line := sys.stdin.readline():
        if "id" in (message := json.loads(line)):
            print(json.dumps(answer(message, ["confirm"], call)), flush=True)


if __name__ == "__main__":
    serve_sdk(float(sys.argv[2])) if sys.argv[1] == "sdk" else serve_legacy()
