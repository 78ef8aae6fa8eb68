"""Connect links. A link is an id with its signature, so it can be shown again without ever being stored."""

import base64
import hmac
import secrets
import time
from dataclasses import asdict, dataclass, field

from pydantic_core import from_json

from covey.ids import new_id
from covey.store import Store, connections, inbox
from covey.store.database import Record
from covey.text import dump
from covey.vault import Vault

AHEAD_OF_TIME_SECONDS = 86_400


@dataclass(frozen=True)
class Invitation:
    """What a link stands for."""

    connection: str
    generation: int
    server: str
    challenge: dict[str, str] = field(default_factory=dict)
    return_url: str | None = None
    switch_account: bool = False
    purpose: str | None = None
    scopes: list[str] = field(default_factory=list)


class Links:
    def __init__(self, store: Store, vault: Vault, public_url: str) -> None:
        self._store = store
        self._vault = vault
        self._public_url = public_url
        self._key: bytes | None = None

    async def sign(self, purpose: str, text: str) -> str:
        """`text`, a dot, and a signature that is good for this purpose only."""
        # A key in the vault, not the vault's own, so that links outlive a rotation.
        self._key = self._key or (await self._vault.first("link-key", secrets.token_urlsafe(32))).encode()
        signature = hmac.digest(self._key, f"{purpose} {text}".encode(errors="replace"), "sha256")[:24]
        return f"{text}.{base64.urlsafe_b64encode(signature).decode()}"

    async def verify(self, purpose: str, signed: str) -> str | None:
        text = signed.rpartition(".")[0]
        return text if signed.isascii() and hmac.compare_digest(await self.sign(purpose, text), signed) else None

    async def url_of(self, link_id: str) -> str:
        """For the id of a connection wait, or one from `invite`."""
        return f"{self._public_url}/connect/{await self.sign('link', link_id)}"

    async def invite(
        self, invitation: Invitation, link_id: str | None = None, seconds: float = AHEAD_OF_TIME_SECONDS
    ) -> str:
        link_id = link_id or new_id("link")
        await self._vault.compare_and_set(f"link/{link_id}", None, dump(asdict(invitation)), seconds)
        return link_id

    async def open(self, token: str) -> Invitation | None:
        """None if the link is forged, expired or spent."""
        link_id = await self.verify("link", token)
        invitation = await self._invitation(link_id) if link_id else None
        row = await connections.read_connection(self._store, invitation.connection) if invitation else None
        return invitation if invitation and row and row["generation"] == invitation.generation else None

    async def _invitation(self, link_id: str) -> Invitation | None:
        if link_id.startswith("link_"):
            kept = await self._vault.get(f"link/{link_id}")
            return Invitation(**from_json(kept)) if kept else None
        wait = await inbox.read_wait(self._store, link_id)
        if wait is None or wait["outcome"] is not None or wait["due_at"] <= time.time():
            return None
        return invitation_of(wait)


def invitation_of(wait: Record) -> Invitation:
    detail = from_json(wait["detail"])
    asked = {name: detail[name] for name in ("server", "challenge", "purpose", "scopes")}
    return Invitation(*connections.parse_subject(wait["subject"]), **asked)
