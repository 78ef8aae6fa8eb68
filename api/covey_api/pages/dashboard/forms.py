"""Forms that only our own pages can send."""

import hmac
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request, Response
from starlette.datastructures import FormData

from covey.client.exchange import key_of
from covey.errors import forbidden
from covey_api.bodies import read_bytes
from covey_api.pages.dashboard.rendering import redirect

COOKIE = "covey_session"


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


def back(form: FormData, done: object) -> Response:
    """To the page that the form was on."""
    path = str(form.get("back", "/"))
    return redirect(f"{path}{'&' if '?' in path else '?'}done={done}")


def picked(form: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: form[name] for name in names if form.get(name)}


def idempotency_key(form: Mapping[str, Any]) -> str:
    """Each form has its own, so that sending it twice starts one thing."""
    return key_of({"idempotency_key": form.get("nonce")})
