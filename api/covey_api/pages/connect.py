"""The pages on which a person connects an MCP server. No text from a provider's error ever reaches them."""

import hashlib
import hmac
import logging
import re
import secrets
from typing import Any
from urllib.parse import parse_qs, urlsplit

from fastapi import Request, Response
from mcp.client import oauth as sdk

from covey.connections.arcade import ArcadeError
from covey.connections.oauth import CALLBACK_PATH, CLIENT_NAME, METADATA_PATH
from covey.errors import ApiError, CoveyError
from covey.fields import ARCADE, DEFAULT_ACCOUNT
from covey.redaction import describe, without_urls
from covey.store.database import Unavailable
from covey_api.bodies import read_bytes
from covey_api.pages.rendering import notice, page, redirect
from covey_api.pages.routing import page_router, with_cookie
from covey_api.services import services_of

log = logging.getLogger(__name__)

_BROWSER = "covey_browser"
_AGAIN = "Open your link again to start over."


def _gone() -> Response:
    return notice(
        410, "This link no longer works", "It has been used already, or has expired. Ask for a new one if you need it."
    )


def _connected(server: str) -> Response:
    return notice(200, f"{server} is connected", "Any runs that waited for it are continuing. You can close this page.")


def _explain(_: Request, error: Exception) -> Response:
    log.warning("A connection was not made: %s", without_urls(describe(error)))
    match error:
        case ApiError(status=404):
            return _gone()
        case ApiError():
            return notice(error.status, "Not connected", _AGAIN)
        case sdk.AuthorizationFailedError(reason="access_denied"):
            return notice(403, "Not connected", f"Access was declined. {_AGAIN}")
        case sdk.AuthorizationFailedError():
            return notice(400, "Not connected", f"The sign-in did not complete. {_AGAIN}")
        case sdk.OAuthUnavailableError() | Unavailable() | ArcadeError(transient=True):
            return notice(503, "Try again shortly", "A service that this step needs is not answering.")
        case sdk.PreRegistrationRequiredError():
            advice = (
                f"Its operator must register one with the redirect URI {error.redirect_uri}, and set oauth.client_id."
            )
            return notice(502, "Not set up yet", f"This provider needs a registered client. {advice}")
    return notice(
        502, "Not connected", "This server's sign-in cannot be used. Its operator will find the cause in the log."
    )


router = page_router(_explain, sdk.OAuthError, CoveyError)


def _browser(request: Request) -> str | None:
    browser = request.cookies.get(_BROWSER, "")
    return browser if re.fullmatch(r"[\w-]{43}", browser, re.ASCII) else None


def _flow_cookie(state: str) -> str:
    """One per flow, so that a person can connect several servers at once."""
    return f"covey_flow_{hashlib.sha256(state.encode(errors='replace')).hexdigest()[:16]}"


async def _csrf(request: Request, token: str, browser: str) -> str:
    return (await services_of(request).links.sign("form", f"{token} {browser}")).rpartition(".")[2]


@router.get("/connect/{token}")
async def show_offer(request: Request, token: str) -> Response:
    services = services_of(request)
    if (invitation := await services.links.open(token)) is None:
        return _gone()
    facts: dict[str, Any]
    if invitation.server.startswith(ARCADE):
        tenant, user = await services.consent.arcade_user(invitation)
        facts = {"tenant": tenant, "user": user, "account": None, "scopes": invitation.scopes}
        provider: str | None = "Arcade"
    else:
        offer = await services.consent.offer(invitation)
        provider = urlsplit(offer.discovery.authorization_server.authorization_endpoint or "").hostname
        account = None if offer.account == DEFAULT_ACCOUNT else offer.account
        facts = {"tenant": offer.tenant, "user": offer.user, "account": account, "scopes": offer.scopes}
    browser = _browser(request) or secrets.token_urlsafe(32)
    response = page(
        "connect.html",
        title=f"Connect {invitation.server}",
        server=invitation.server,
        provider=provider,
        purpose=invitation.purpose,
        csrf=await _csrf(request, token, browser),
        **facts,
    )
    return with_cookie(request, response, _BROWSER, browser)


@router.post("/connect/{token}")
async def start_consent(request: Request, token: str) -> Response:
    services, browser = services_of(request), _browser(request)
    if (invitation := await services.links.open(token)) is None:
        return _gone()
    sent = parse_qs((await read_bytes(request, 4096)).decode("latin-1")).get("csrf", [""])[0]
    if browser is None or not hmac.compare_digest(sent.encode(), (await _csrf(request, token, browser)).encode()):
        return notice(403, "Not connected", f"This form did not come from this browser, or cookies are off. {_AGAIN}")
    if invitation.server.startswith(ARCADE):
        flow_url = await services.consent.start_at_arcade(invitation)
        return redirect(flow_url) if flow_url else _connected(invitation.server)
    url, state = await services.consent.start(invitation, browser)
    flow = await services.links.sign("flow", f"{invitation.connection}:{invitation.generation}:{invitation.server}")
    return with_cookie(request, redirect(url), _flow_cookie(state), flow, 3600)


@router.get(CALLBACK_PATH)
async def finish_consent(request: Request, issuer_hash: str, state: str = "") -> Response:
    services, browser = services_of(request), _browser(request)
    # Whose connection this is comes from our cookie, never from the URL, which anyone can send to anyone.
    flow = await services.links.verify("flow", request.cookies.get(_flow_cookie(state), ""))
    if flow is None or browser is None:
        return notice(400, "Not connected", f"This sign-in was not started in this browser, or has expired. {_AGAIN}")
    connection, generation, server = flow.split(":")
    callback = f"{request.url.path}?{request.url.query}"
    if (kept := await services.consent.finish(connection, int(generation), server, browser, callback)) is None:
        return _gone()
    if kept["return_url"]:
        return redirect(kept["return_url"])
    return _connected(server)


@router.get(METADATA_PATH)
async def client_metadata(request: Request) -> dict[str, Any]:
    """Covey's client ID metadata document, which providers read in place of a registration."""
    base = services_of(request).public_url
    return {
        "client_id": base + METADATA_PATH,
        "client_name": CLIENT_NAME,
        "redirect_uris": [base + CALLBACK_PATH.format(issuer_hash="cimd")],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }
