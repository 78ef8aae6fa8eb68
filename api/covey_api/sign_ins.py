"""Dashboard sessions, and one-time links to them.

Each is a random token. The vault has its hash, with the id of a key and never the key, so any API process can check it
and it is worth nothing once that key is revoked.
"""

import secrets
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from covey.backend import Backend
from covey.config import DEFAULT_TENANT
from covey.keys import hash_of
from covey.types.insights import SignInLink
from covey_api.access import Caller, caller_with_id, caller_with_key

SESSION_SECONDS = 7 * 86_400
_LINK_SECONDS = 15 * 60


async def _issue(backend: Backend, kind: str, caller: Caller, seconds: float) -> str:
    token = secrets.token_urlsafe(32)
    kept = f"{caller.key_id} {caller.tenant} {'operator' if caller.operator else 'tenant'}"
    await backend.vault.compare_and_set(_name(kind, token), None, kept, seconds)
    return token


def _name(kind: str, token: str) -> str:
    return f"dashboard/{kind}/{hash_of(token)}"


async def _holder(backend: Backend, kept: str | None) -> Caller | None:
    if not kept:
        return None
    key_id, tenant, role = kept.split()
    caller = await caller_with_id(backend, key_id)
    return caller and replace(caller.acting_for(tenant), operator=role == "operator")


async def _spend(backend: Backend, kind: str, token: str) -> str | None:
    kept = await backend.vault.get(name := _name(kind, token))
    return kept if kept and await backend.vault.compare_and_set(name, kept, None) else None


async def open_session(backend: Backend, caller: Caller) -> str:
    return await _issue(backend, "session", caller, SESSION_SECONDS)


async def caller_in_session(backend: Backend, token: str) -> Caller | None:
    return await _holder(backend, await backend.vault.get(_name("session", token)))


async def end_session(backend: Backend, token: str) -> None:
    await _spend(backend, "session", token)


async def new_link(backend: Backend, caller: Caller | None = None) -> SignInLink:
    """By default, for the operator. One that the operator makes for a tenant may be handed on, so it opens no other."""
    caller = caller or await caller_with_key(backend, str(backend.settings.api_key))
    assert caller
    caller = replace(caller, operator=caller.operator and caller.tenant == DEFAULT_TENANT)
    url = f"{backend.public_url}/sign-in/{await _issue(backend, 'link', caller, _LINK_SECONDS)}"
    return SignInLink(url=url, expires_at=datetime.now(UTC) + timedelta(seconds=_LINK_SECONDS))


async def spend_link(backend: Backend, token: str) -> Caller | None:
    return await _holder(backend, await _spend(backend, "link", token))
