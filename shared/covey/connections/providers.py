"""What particular providers say and accept, beyond the standards."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import jwt

from covey.text import scrub

_ACCOUNT_CHOOSERS = {
    "google.com": {"prompt": "select_account"},
    "github.com": {"prompt": "select_account"},
    "atlassian.com": {"prompt": "consent"},
    "linear.app": {"prompt": "consent"},
    "dropbox.com": {"force_reapprove": "true"},
}
_ACCOUNT = (
    "email",
    "preferred_username",
    "owner.user.person.email",
    "user.email",
    "account.email",
    "user.name",
    "account",
)
_WORKSPACE = ("workspace_name", "team.name", "team_name", "workspace.name", "workspace", "organization.name", "hd")


def account_chooser(authorization_endpoint: str) -> dict[str, str]:
    """The parameters that make the provider offer another account than the one that is signed in."""
    host = f".{urlsplit(authorization_endpoint).hostname}"
    return next((params for domain, params in _ACCOUNT_CHOOSERS.items() if host.endswith(f".{domain}")), {})


def identity(token_response: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The account and the workspace, where the provider named them. They are for display, and authorize nothing."""
    facts = dict(token_response)
    with suppress(jwt.PyJWTError, KeyError):
        facts |= jwt.decode(token_response["id_token"], options={"verify_signature": False})
    return _first_text(facts, _ACCOUNT), _first_text(facts, _WORKSPACE)


def _first_text(facts: dict[str, Any], paths: tuple[str, ...]) -> str | None:
    for path in paths:
        value: Any = facts
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str) and value:
            return str(scrub(value[:255]))
    return None
