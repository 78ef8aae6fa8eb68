"""The dashboard's templates, and the headers of all its answers."""

import re
import secrets
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from covey.client.exchange import segment
from covey.errors import ApiError
from covey_api.pages.dashboard import assets, wording

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self';"
    " base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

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


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    html = _TEMPLATES.get_template(template).render({"visit": None, "done": None, "refresh": None, **values})
    return HTMLResponse(html, status, HEADERS)


def redirect(path: object) -> RedirectResponse:
    """Never to another site."""
    local = isinstance(path, str) and re.fullmatch(r"/(?![/\\])[!-~]*", path)
    return RedirectResponse(str(path) if local else "/", 303, HEADERS)


def error_page(request: Request, error: ApiError) -> Response:
    title, visit = HTTPStatus(error.status).phrase.capitalize(), request.scope.get("covey.visit")
    passing = error.status == 503 and request.method == "GET"
    values = {"title": title, "error": error, "inbox_total": 0, "refresh": 3 if passing else None}
    return render("error.html", error.status, visit=visit, **values)
