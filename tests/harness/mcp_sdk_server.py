"""An MCP server on the official SDK, for the newest protocol revision and legacy SSE. usage: TRANSPORT PORT"""

import sys

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()
    return ctx.protocol_version


if __name__ == "__main__":
    server.run(sys.argv[1], **({} if sys.argv[1] == "stdio" else {"host": "127.0.0.1", "port": int(sys.argv[2])}))
