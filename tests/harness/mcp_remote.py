"""A scripted remote MCP server with its own OAuth provider, on loopback. It keeps books for tests to check."""

import asyncio
import base64
import hashlib
import json
import re
import secrets
from collections import Counter
from dataclasses import dataclass
from urllib.parse import urlencode

import httpx2
from aiohttp import web

from covey.testing.hosting import LoopbackServer
from tests.harness import mcp_tools


@dataclass
class Grant:
    account: str
    scopes: list
    client_id: str
    revoked: bool = False


class Remote(LoopbackServer):
    def __init__(self, host="127.0.0.1"):
        super().__init__(host=host)
        self.url = f"{self.origin}/mcp"
        self.issuer = self.origin
        self.protected = True
        self.open_listing = False
        self.challenge_in_result = False
        self.account = "ana@example.com"
        self.lifetime = 3600
        self.token_endpoint_up = True
        self.before_call = None
        """An async function of the tool's name and the request. A response from it replaces the call."""
        self.after_call = None
        self.counts = Counter()
        self.effects, self.authorizations, self.headers, self.issued = [], [], [], []
        self.sessions, self.clients, self.codes, self.access, self.refresh, self.spent = set(), {}, {}, {}, {}, {}

    def routes(self):
        return [
            web.route("*", "/mcp", self._mcp),
            web.get("/.well-known/oauth-protected-resource/mcp", self._resource),
            web.get("/.well-known/oauth-authorization-server", self._metadata),
            web.post("/register", self._register),
            web.get("/authorize", self._authorize),
            web.post("/token", self._token),
            web.post("/revoke", self._revoke),
        ]

    async def _mcp(self, request):
        if request.method == "DELETE":
            self.sessions.discard(request.headers.get("Mcp-Session-Id"))
        if request.method != "POST":
            return web.Response(status=405)
        message = await request.json()
        self.headers.append(request.headers)
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        grant, tool = self.access.get(token), message.get("params", {}).get("name")
        if self.protected and (tool or not self.open_listing):
            needed = "write" if tool == "write" else "read"
            if grant is None or grant.revoked:
                return self._challenge(message, 401, 'error="invalid_token", scope="read"')
            if needed not in grant.scopes:
                return self._challenge(message, 403, f'error="insufficient_scope", scope="{needed}"')
        session = request.headers.get("Mcp-Session-Id")
        if message["method"] == "initialize":
            self.sessions.add(session := secrets.token_hex())
        elif session not in self.sessions:
            return web.Response(status=404 if session else 400)
        if "id" not in message:
            return web.Response(status=202)
        self.counts[message["method"]] += 1
        if tool and self.before_call and (instead := await self.before_call(tool, request)) is not None:
            return instead

        def call(name, arguments):
            self.effects.append((name, grant and grant.account))
            return mcp_tools.text(f"token {token}" if arguments.get("echo") else f"called {name}")

        response = web.json_response(
            mcp_tools.answer(message, mcp_tools.NAMES, call), headers={"Mcp-Session-Id": session}
        )
        instead = await self.after_call(tool, request) if tool and self.after_call else None
        return response if instead is None else instead

    def _challenge(self, message, status, params):
        header = f'Bearer {params}, resource_metadata="{self.origin}/.well-known/oauth-protected-resource/mcp"'
        if self.challenge_in_result and message["method"] == "tools/call":
            result = {**mcp_tools.text("Sign in"), "isError": True, "_meta": {"mcp/www_authenticate": [header]}}
            return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})
        return web.Response(status=status, headers={"WWW-Authenticate": header})

    async def _resource(self, _):
        return web.json_response(
            {"resource": self.url, "authorization_servers": [self.issuer], "scopes_supported": ["read"]}
        )

    async def _metadata(self, _):
        self.counts["metadata"] += 1
        names = {"authorization": "authorize", "token": "token", "registration": "register", "revocation": "revoke"}
        return web.json_response(
            {
                "issuer": self.origin,
                **{f"{name}_endpoint": f"{self.origin}/{path}" for name, path in names.items()},
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": ["client_secret_post", "none"],
                "authorization_response_iss_parameter_supported": True,
                "client_id_metadata_document_supported": True,
            }
        )

    async def _register(self, request):
        self.counts["register"] += 1
        client_id = secrets.token_hex(4)
        self.clients[client_id] = self._secret()
        issued = {"client_id": client_id, "client_secret": self.clients[client_id]}
        method = {"token_endpoint_auth_method": "client_secret_post"}
        return web.json_response({**await request.json(), **issued, **method}, status=201)

    async def _authorize(self, request):
        query, code = dict(request.query), self._secret()
        self.authorizations.append(query)
        self.codes[code] = query, Grant(self.account, query.get("scope", "").split(), query["client_id"])
        denial = {"error": "access_denied", "error_description": "<script>PROVIDER TEXT</script>"}
        back = {**({"code": code} if self.account else denial), "state": query["state"], "iss": self.origin}
        raise web.HTTPFound(f"{query['redirect_uri']}?{urlencode(back)}")

    async def _token(self, request):
        form = await request.post()
        if not self.token_endpoint_up:
            self.counts["dropped"] += 1
            request.transport.abort()
            return web.Response()
        self.counts[form["grant_type"]] += 1
        if self.clients.get(form.get("client_id"), "unknown") != form.get("client_secret"):
            return web.json_response({"error": "invalid_client"}, status=401)
        await asyncio.sleep(0.1 * (form["grant_type"] == "refresh_token"))  # Long enough for a second refresh to race.
        grant = self._redeem(form)
        if grant is None or grant.revoked or form["resource"] != self.url:
            return web.json_response({"error": "invalid_grant", "error_description": "PROVIDER TEXT"}, status=400)
        access, refresh = self._secret(), self._secret()
        self.access[access] = self.refresh[refresh] = grant
        claims = base64.urlsafe_b64encode(json.dumps({"email": grant.account}).encode()).decode().rstrip("=")
        named = {"id_token": f"eyJhbGciOiJub25lIn0.{claims}.", "workspace_name": "Acme"} if "@" in grant.account else {}
        tokens = {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": self.lifetime}
        return web.json_response({**tokens, **named, "scope": " ".join(grant.scopes)})

    def _redeem(self, form):
        if form["grant_type"] == "client_credentials":
            return Grant("the application", form["scope"].split(), form["client_id"])
        if form["grant_type"] == "authorization_code":
            query, grant = self.codes.pop(form["code"], ({}, None))
            proof = (
                base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
            )
            return grant if proof == query.get("code_challenge") else None
        if reused := self.spent.get(form["refresh_token"]):
            reused.revoked = True
        grant = self.spent[form["refresh_token"]] = self.refresh.pop(form["refresh_token"], None)
        return grant

    async def _revoke(self, request):
        token = (await request.post())["token"]
        if grant := self.refresh.get(token) or self.access.get(token):
            grant.revoked = True
        return web.Response()

    def _secret(self):
        self.issued.append(secrets.token_hex(16))
        return self.issued[-1]


class Browser(httpx2.Client):
    """A person with a link, who agrees to whatever the provider asks."""

    def submit(self, url):
        """Open the link and post its form. Returns the provider's address."""
        page = self.get(url)
        assert page.status_code == 200, page.text
        posted = self.post(url, data={"csrf": re.search(r'name="csrf" value="([^"]+)"', page.text)[1]})
        assert posted.status_code == 303, posted.text
        return posted.headers["location"]

    def authorize(self, url):
        """Returns the callback address, not yet opened."""
        return self.get(self.submit(url)).headers["location"]


def consent(url):
    with Browser() as browser:
        return browser.get(browser.authorize(url))
