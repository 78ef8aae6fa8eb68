"""What the demo puts around Covey, on loopback: a mail app with OAuth, your backend, and a user's browser."""

import base64
import re
import secrets
from typing import Any
from urllib.parse import urlencode

import httpx2
from aiohttp import web
from standardwebhooks import Webhook

from covey.http import options_for
from covey.testing.hosting import LoopbackServer

TOOLS = {"inbox": [], "reply": ["text"], "post": ["to", "text"]}


class MailApp(LoopbackServer):
    """An MCP server that is its own OAuth provider. It believes whoever signs in: no pattern for a real one."""

    def __init__(self, inboxes: dict[str, str]) -> None:
        super().__init__()
        self.url, self.inboxes = f"{self.origin}/mcp", inboxes
        self.owners: dict[str, str] = {}
        self.calls: list[tuple[str, str, dict[str, str]]] = []

    def revoke(self, user: str) -> None:
        self.owners = {token: owner for token, owner in self.owners.items() if owner != user}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/mcp", self._mcp),
            web.get("/.well-known/{_:.*}", self._metadata),
            web.post("/register", self._register),
            web.get("/authorize", self._authorize),
            web.post("/token", self._token),
        ]

    async def _mcp(self, request: web.Request) -> web.Response:
        message, user = await request.json(), self.owners.get(request.headers.get("Authorization", "")[7:])
        if user is None:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Bearer error="invalid_token"'})
        result: dict[str, Any]
        match message["method"], message.get("params"):
            case "initialize", {"protocolVersion": version}:
                about = {"name": "mail", "version": "1"}
                result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
            case "tools/list", _:
                schemas = {name: {key: {"type": "string"} for key in keys} for name, keys in TOOLS.items()}
                tools = [{"name": n, "inputSchema": {"type": "object", "properties": s}} for n, s in schemas.items()]
                result = {"tools": tools}
            case "tools/call", {"name": name, "arguments": arguments}:
                self.calls.append((user, name, arguments))
                result = {"content": [{"type": "text", "text": self.inboxes[user] if name == "inbox" else "Sent."}]}
            case _:
                return web.Response(status=400 if "id" in message else 202)
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    async def _metadata(self, request: web.Request) -> web.Response:
        if "protected-resource" in request.path:
            return web.json_response({"resource": self.url, "authorization_servers": [self.origin]})
        paths = {"authorization": "authorize", "token": "token", "registration": "register"}
        endpoints = {f"{name}_endpoint": f"{self.origin}/{path}" for name, path in paths.items()}
        methods = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
        return web.json_response({"issuer": self.origin, **endpoints, **methods})

    async def _register(self, request: web.Request) -> web.Response:
        client = {"client_id": "covey", "token_endpoint_auth_method": "none"}
        return web.json_response({**await request.json(), **client}, status=201)

    async def _authorize(self, request: web.Request) -> web.Response:
        answer = urlencode({"code": request.headers["X-User"], "state": request.query["state"]})
        raise web.HTTPFound(f"{request.query['redirect_uri']}?{answer}")

    async def _token(self, request: web.Request) -> web.Response:
        self.owners[token := secrets.token_hex()] = str((await request.post())["code"])
        return web.json_response({"access_token": token, "token_type": "Bearer"})


class Backend(LoopbackServer):
    """Your service, which would pass each event on to its user."""

    def __init__(self) -> None:
        super().__init__()
        self.secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
        self._events: dict[str, dict[str, Any]] = {}

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/", self._receive)]

    async def _receive(self, request: web.Request) -> web.Response:
        event = Webhook(self.secret).verify(await request.read(), dict(request.headers))
        self._events[request.headers["webhook-id"]] = event  # By id, since an event may come twice.
        return web.Response(status=204)

    def events(self, kind: str) -> list[dict[str, Any]]:
        return [event["data"] for event in list(self._events.values()) if event["type"] == kind]


def consent(user: str, link: str) -> None:
    with httpx2.Client(headers={"X-User": user}, follow_redirects=True, timeout=60, **options_for(link)) as browser:
        [csrf] = re.findall(r'name="csrf" value="([^"]+)"', browser.get(link).text)
        browser.post(link, data={"csrf": csrf}).raise_for_status()
