"""Arcade's HTTP API on loopback, in the shapes of arcadepy 1.10."""

import secrets

from aiohttp import web

from covey.testing.hosting import LoopbackServer

KEY = "arc_test_0123456789abcdefghij"
USER_TOKEN = "provider-token-0123456789abcdef"
SCOPES = {"Gmail_SendEmail": ["gmail.send"], "Gmail_ListEmails": ["gmail.read"], "Gmail_GetThread": ["gmail.read"]}
TOOLKITS = {"gmail": list(SCOPES), "math": ["Math_Add"], "wide": [f"Wide_Tool{n}" for n in range(230)]}


class Arcade(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.flows, self.granted = {}, set()
        self.reset()

    def reset(self):
        self.requests, self.effects = [], []
        self.consent_as_403 = False
        self.instead = []
        """Async functions of the request, which answer the next calls of execute or of the list of grants."""

    def routes(self):
        def keyed(handle):
            async def check(request):
                self.requests.append((request.path, dict(request.query)))
                if request.headers.get("Authorization") != KEY:
                    return problem(401, f"Invalid API key {request.headers.get('Authorization')}")
                return await handle(request)

            return check

        return [
            web.get("/v1/formatted_tools", keyed(self._list)),
            web.post("/v1/tools/execute", keyed(self._execute)),
            web.post("/v1/tools/authorize", keyed(self._authorize)),
            web.get("/v1/auth/status", keyed(self._status)),
            web.get("/v1/admin/user_connections", keyed(self._grants)),
            web.delete("/v1/admin/user_connections/{id}", keyed(self._revoke)),
            web.get("/consent/{flow}", self._consent),
        ]

    def count(self, path):
        return sum(seen.endswith(path) for seen, _ in self.requests)

    def end_flows(self, user, status):
        for flow in list(self.flows.values()):
            if flow["user_id"] == user and flow["status"] == "pending":
                self._end(flow, status)

    def _end(self, flow, status):
        if status == "completed":
            self.granted |= {(flow["user_id"], scope) for scope in flow["scopes"]}
            flow["context"] = {"token": USER_TOKEN}
        flow["status"] = status

    async def _list(self, request):
        limit, offset = int(request.query.get("limit", 25)), int(request.query.get("offset", 0))
        if limit > 100 or request.query["format"] != "openai":
            return problem(400, "Bad query")
        names = TOOLKITS.get(request.query["toolkit"], [])
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        items = [
            {"type": "function", "function": {"name": name, "description": f"Does {name}", "parameters": schema}}
            for name in names[offset : offset + limit]
        ]
        return web.json_response({"items": items, "offset": offset, "total_count": len(names)})

    def _flow(self, body):
        name, scopes = f"ac_{secrets.token_hex(6)}", SCOPES.get(body["tool_name"], [])
        flow = {"id": name, "user_id": body["user_id"], "scopes": scopes, "provider_id": "google", "status": "pending"}
        if all((body["user_id"], scope) in self.granted for scope in scopes):
            self._end(flow, "completed")
        else:
            self.flows[name] = flow
            flow["url"] = f"{self.origin}/consent/{name}"
        return flow

    async def _authorize(self, request):
        return web.json_response(self._flow(await request.json()))

    async def _status(self, request):
        flow = self.flows.get(request.query["id"])
        return web.json_response(flow) if flow else problem(404, "No such authorization")

    async def _grants(self, request):
        """With its filter ignored, which is the worst case."""
        if self.instead:
            return await self.instead.pop(0)(request)
        offset, limit = int(request.query["offset"]), int(request.query["limit"])
        items = [{"id": " ".join(grant).encode().hex(), "user_id": grant[0]} for grant in sorted(self.granted)]
        return web.json_response({"items": items[offset : offset + limit], "offset": offset, "total_count": len(items)})

    async def _revoke(self, request):
        self.granted.remove(tuple(bytes.fromhex(request.match_info["id"]).decode().rsplit(" ", 1)))
        return web.Response(status=204)

    async def _consent(self, request):
        self._end(self.flows[request.match_info["flow"]], "completed")
        return web.Response(text="Authorized")

    async def _execute(self, request):
        body = await request.json()
        if self.instead:
            return await self.instead.pop(0)(request)
        if (flow := self._flow(body))["status"] != "completed":
            needed = web.json_response({"success": False, "output": {"authorization": flow}})
            return problem(403, "Authorization required") if self.consent_as_403 else needed
        self.effects.append((body["tool_name"], body["user_id"]))
        return web.json_response({"id": "te_1", "success": True, "output": {"value": {"ran": body["input"]}}})


def problem(status, message):
    return web.json_response({"name": "error", "message": message}, status=status)
