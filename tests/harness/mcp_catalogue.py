"""An open MCP server with a large, generated catalogue, on loopback."""

import itertools
import json

from aiohttp import web

from covey.testing.hosting import LoopbackServer
from tests.harness import mcp_tools

PRODUCTS = ["billing", "calendar", "crm", "docs", "helpdesk", "inventory", "mail", "payroll", "shipping", "tracker"]
THINGS = [
    *("invoice", "customer", "ticket", "comment", "attachment", "label", "project", "milestone", "report", "folder"),
    *("message", "contact", "order", "refund", "webhook", "template", "policy", "schedule", "address", "note"),
]
VERBS = ["get", "list", "create", "update", "delete", "archive", "search", "export", "assign", "merge"]


def generated(count):
    """At most 2,000."""
    return [
        {
            "name": f"{product}_{verb}_{thing}",
            "description": f"{verb.title()} a {thing} in the {product} system. Returns the record with its id, "
            "owner and timestamps. The caller needs access to the workspace, and results come in pages.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "id": {"type": "integer", "description": f"The {thing}'s id."},
                    "fields": {"type": "array", "items": {"type": "string"}, "description": "Which fields to return."},
                },
                "required": ["id"],
            },
            "annotations": {"readOnlyHint": verb in ("get", "list", "search")},
        }
        for product, thing, verb in itertools.islice(itertools.product(PRODUCTS, THINGS, VERBS), count)
    ]


class Catalogue(LoopbackServer):
    def __init__(self, count):
        super().__init__()
        self.url = f"{self.origin}/mcp"
        self.tools = generated(count)
        self.calls = []
        self.requests = 0
        self.during_call = None

    def routes(self):
        return [web.post("/mcp", self._mcp)]

    async def _mcp(self, request):
        message = await request.json()
        self.requests += 1
        if "id" not in message:
            return web.Response(status=202)
        if message["method"] == "tools/list":
            start = int(message.get("params", {}).get("cursor") or 0)
            more = {"nextCursor": str(start + 500)} if start + 500 < len(self.tools) else {}
            result = {"tools": self.tools[start : start + 500], **more}
            return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})
        if message["method"] == "tools/call":
            self.calls.append((message["params"]["name"], message["params"].get("arguments")))
            if self.during_call:
                await self.during_call()
        return web.json_response(mcp_tools.answer(message, [], lambda *call: mcp_tools.text(json.dumps(call))))
