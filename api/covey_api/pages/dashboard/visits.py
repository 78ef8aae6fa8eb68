"""What every page shares: who is signed in, forms that only our own pages can send, rendering, and errors."""

import hmac
import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.datastructures import FormData, MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from covey.client.exchange import key_of, segment
from covey.errors import ApiError, forbidden
from covey_api import sign_ins
from covey_api.bodies import read_bytes
from covey_api.inside import Inside
from covey_api.pages.dashboard import assets, wording
from covey_api.problems import refusal_of
from covey_api.services import services_of

log = logging.getLogger(__name__)

COOKIE = "covey_session"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self';"
    " base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_DONE = {
    "answer": "Answer sent.",
    "approve": "Approved.",
    "budget": "Budget changed.",
    "cancel": "Cancelled.",
    "check": "Checked.",
    "deny": "Denied.",
    "disconnect": "Disconnected.",
    "extend": "Running all rows.",
    "pause": "Paused.",
    "resume": "Resumed.",
    "retry": "Retrying.",
    "run": "Fired.",
    "skip": "Skipped.",
}
"""A URL picks one of these, and so can put no words of its own on a page."""

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(wording.FILTERS, segment=segment)
_TEMPLATES.globals.update(asset=assets.url_of, nonce=secrets.token_urlsafe)


def csrf_of(token: str, tenant: str = "") -> str:
    return hmac.digest(token.encode(errors="replace"), f"form {tenant}".encode(), "sha256").hex()


def require_own_form(request: Request, sent: object, tenant: str = "") -> None:
    token = request.cookies.get(COOKIE)
    # Another port of this host can set our cookie, so ask the browser as well.
    ours = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (
        ours and token and hmac.compare_digest(str(sent).encode(errors="replace"), csrf_of(token, tenant).encode())
    ):
        raise forbidden("This form is out of date or from elsewhere, or cookies are off. Reload the page.", "bad_form")


async def read_form(request: Request, limit: int = 2**22) -> FormData:
    """Without its blank fields. Browsers send every line break as CR LF."""
    pairs = parse_qsl((await read_bytes(request, limit)).decode(errors="replace"))
    return FormData([(name, value.replace("\r\n", "\n")) for name, value in pairs])


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    html = _TEMPLATES.get_template(template).render({"visit": None, "done": None, "refresh": None, **values})
    return HTMLResponse(html, status, _HEADERS)


def redirect(path: object) -> RedirectResponse:
    """Never to another site."""
    local = isinstance(path, str) and re.fullmatch(r"/(?![/\\])[!-~]*", path)
    return RedirectResponse(str(path) if local else "/", 303, _HEADERS)


class _SignedOut(Exception):
    pass


@dataclass(frozen=True)
class Visit:
    request: Request
    api: Inside

    @property
    def csrf(self) -> str:
        return csrf_of(self.request.cookies[COOKIE], self.api.caller.tenant)

    @property
    def may_write(self) -> bool:
        """Only for leaving buttons out. It is the API that refuses."""
        return not self.api.caller.read_only

    def query(self, name: str) -> str | None:
        return self.request.query_params.get(name) or None

    def url(self, **changes: object) -> str:
        """This page's, with some of its query changed or taken out."""
        query = {**self.request.query_params, "done": None, **changes}
        text = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return quote(self.request.scope["path"]) + (f"?{text}" if text else "")

    def check(self, form: Mapping[str, Any]) -> None:
        require_own_form(self.request, form.get("csrf"), self.api.caller.tenant)

    async def form(self) -> FormData:
        self.check(form := await read_form(self.request))
        return form

    async def page(self, template: str, **values: Any) -> HTMLResponse:
        if "inbox_total" not in values:
            values["inbox_total"] = (await self.api.inbox(limit=0)).total
        return render(template, visit=self, done=_DONE.get(self.query("done") or ""), **values)

    def download(self, path: str) -> Response:
        return _Download(self.api, path)


def back(form: FormData, done: object) -> Response:
    """To the page that the form was on."""
    path = str(form.get("back", "/"))
    return redirect(f"{path}{'&' if '?' in path else '?'}done={done}")


def picked(form: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: form[name] for name in names if form.get(name)}


def idempotency_key(form: Mapping[str, Any]) -> str:
    """Each form has its own, so that sending it twice starts one thing."""
    return key_of({"idempotency_key": form.get("nonce")})


async def visit_of(request: Request) -> Visit:
    token = request.cookies.get(COOKIE)
    caller = await sign_ins.caller_in_session(services_of(request).backend, token) if token else None
    if caller is None:
        raise _SignedOut
    request.scope["covey.caller"] = caller
    visit = request.scope["covey.visit"] = Visit(request, Inside(request.app, caller))
    return visit


class _Download(Response):
    def __init__(self, api: Inside, path: str) -> None:
        super().__init__()
        self._api, self._path = api, path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._api.relay(self._path, scope, receive, with_headers)


def error_page(request: Request, error: ApiError) -> Response:
    title, visit = HTTPStatus(error.status).phrase.capitalize(), request.scope.get("covey.visit")
    passing = error.status == 503 and request.method == "GET"
    values = {"title": title, "error": error, "inbox_total": 0, "refresh": 3 if passing else None}
    return render("error.html", error.status, visit=visit, **values)


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Any]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except _SignedOut:
                wanted = f"{quote(request.scope['path'])}?{request.url.query}".rstrip("?")
                kept = request.method == "GET" and wanted != "/"
                return redirect(f"/sign-in?{urlencode({'back': wanted})}" if kept else "/sign-in")
            except Exception as error:
                if (refusal := refusal_of(error)).code == "internal_error":
                    log.exception("A page of the dashboard failed")
                return error_page(request, refusal)

        return handle_or_explain


def new_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute, include_in_schema=False)


async def no_such_page(scope: Scope, receive: Receive, send: Send) -> None:
    request = Request(scope)
    if scope["path"].startswith("/v1") or "text/html" not in request.headers.get("accept", ""):
        raise HTTPException(404)
    await error_page(request, ApiError(404, "not_found", "There is no such page."))(scope, receive, send)
