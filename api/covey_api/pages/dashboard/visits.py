"""Who is signed in, and what a page can do for them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from starlette.datastructures import FormData, MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from covey.errors import ApiError
from covey_api import sign_ins
from covey_api.inside import Inside
from covey_api.pages.dashboard.forms import COOKIE, csrf_of, read_form, require_own_form
from covey_api.pages.dashboard.rendering import HEADERS, error_page, redirect, render
from covey_api.pages.routing import page_router
from covey_api.problems import refusal_of
from covey_api.services import services_of

log = logging.getLogger(__name__)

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
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await self._api.relay(self._path, scope, receive, with_headers)


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, _SignedOut):
        wanted = f"{quote(request.scope['path'])}?{request.url.query}".rstrip("?")
        kept = request.method == "GET" and wanted != "/"
        return redirect(f"/sign-in?{urlencode({'back': wanted})}" if kept else "/sign-in")
    if (refusal := refusal_of(error)).code == "internal_error":
        log.error("A page of the dashboard failed", exc_info=error)
    return error_page(request, refusal)


def new_router() -> APIRouter:
    return page_router(_explain, Exception)


async def no_such_page(scope: Scope, receive: Receive, send: Send) -> None:
    request = Request(scope)
    if scope["path"].startswith("/v1") or "text/html" not in request.headers.get("accept", ""):
        raise HTTPException(404)
    await error_page(request, ApiError(404, "not_found", "There is no such page."))(scope, receive, send)
