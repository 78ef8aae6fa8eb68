"""A connection's life as the API sees it: invited, consented to, listed and logged out."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from covey.backend import Backend
from covey.config import ServerConfig
from covey.config.servers import ArcadeConfig
from covey.connections import arcade
from covey.connections.links import Invitation
from covey.connections.providers import account_chooser, identity
from covey.errors import ApiError, CoveyError, invalid, not_found
from covey.fields import ARCADE, is_url
from covey.store import authorizations, connection_waits, connections, secrets
from covey.store.database import Record
from covey.types.connections import Connection, ConnectionRequest

if TYPE_CHECKING:  # The SDK takes most of a second to import, which a server without MCP need not spend.
    from mcp.client.oauth import Challenge, Discovery, UserAuth

    from covey.connections.oauth import ServerOAuth

_STATUS = {"authorized": "connected", "expired": "expired", "not_authorized": "disconnected"}


@dataclass(frozen=True)
class Offer:
    """What a person is asked to agree to."""

    tenant: str
    user: str | None
    account: str
    scopes: list[str]
    discovery: "Discovery"
    auth: "UserAuth"
    challenge: "Challenge | None"
    wanted: list[str]


class Consent:
    def __init__(self, backend: Backend, public_url: str) -> None:
        self._backend = backend
        self._store = backend.store
        self._public_url = public_url
        self._oauth: dict[str, ServerOAuth] = {}

    def server(self, tenant: str, name: str) -> ServerConfig:
        server = self._backend.config.mcp.get(name)
        if server is None or not server.granted_to(tenant):
            raise not_found("MCP server", name)
        return server

    async def invitation(self, tenant: str, request: ConnectionRequest) -> Invitation:
        server = self.server(tenant, request.server)
        if not server.needs_consent:
            raise invalid(f"server: {request.server!r} takes no consent from users.", "no_consent_needed")
        connection = self.id_of(tenant, request.user, request.server, request.account)
        generation = await connections.add_connection(
            self._store, connection, tenant, request.user, request.server, request.account
        )
        return_url = str(request.return_url) if request.return_url else None
        return Invitation(connection, generation, request.server, {}, return_url, request.switch_account)

    async def offer(self, invitation: Invitation) -> Offer:
        from mcp.client.oauth import Challenge

        row = await self._row(invitation.connection)
        oauth = self._oauth_of(row, invitation.server)
        auth = oauth.auth(row["tenant"], row["user_id"] or None, row["account"])
        challenge = Challenge(server_url=oauth.url, params=invitation.challenge) if invitation.challenge else None
        wanted = await connection_waits.wanted_scopes(self._store, invitation.connection, invitation.generation)
        discovery, scopes = await oauth.preview(auth, challenge, wanted)
        return Offer(row["tenant"], row["user_id"] or None, row["account"], scopes, discovery, auth, challenge, wanted)

    async def start(self, invitation: Invitation, browser: str) -> tuple[str, str]:
        """Returns the address of the provider's consent screen, and the `state` that it will send back."""
        offer = await self.offer(invitation)
        endpoint = offer.discovery.authorization_server.authorization_endpoint or ""
        request = await offer.auth.start_authorization(
            offer.challenge,
            session_id=browser,
            data={"return_url": invitation.return_url},
            additional_scopes=offer.wanted,
            params=account_chooser(endpoint) if invitation.switch_account else None,
        )
        return request.url, request.state

    async def arcade_user(self, invitation: Invitation) -> tuple[str, str | None]:
        row = await connections.read_connection(self._store, invitation.connection)
        if row is None or not ((config := self._backend.config.arcade) and config.granted_to(row["tenant"])):
            raise not_found("connection", invitation.connection)
        return row["tenant"], row["user_id"] or None

    async def start_at_arcade(self, invitation: Invitation) -> str | None:
        """The address of a new flow, since the run's own may be days old. None if the user has consented meanwhile."""
        user, connection = arcade.user_id(*await self.arcade_user(invitation)), invitation.connection
        async with aclosing(arcade.Arcade(self._backend.config.arcade or ArcadeConfig())) as api:
            flow = await api.authorize(invitation.challenge["tool"], user)
        if flow.status == "completed":
            await connections.advance_connection(
                self._store, connection, connected=True, only_from=invitation.generation
            )
            return None
        if not (flow.id and flow.url and is_url(flow.url, "https", "http")):
            raise arcade.ArcadeError(f"it gave no address for a consent, with the status {flow.status}", 200)
        await authorizations.watch_closely(self._store, connection, invitation.generation, flow.id)
        return flow.url

    async def finish(
        self, connection: str, generation: int, server: str, browser: str, callback: str
    ) -> dict[str, Any] | None:
        """Returns what `start` kept. None if the connection has changed since: a stale flow must not overwrite it."""
        row = await self._row(connection)
        if row["generation"] != generation:
            return None
        oauth = self._oauth_of(row, server)
        owner = oauth.owner(row["tenant"], row["user_id"] or None)
        # Also when the result is a repeat: the process that stored the tokens may have died before it woke anyone.
        result = await oauth.app.finish_authorization(self._public_url + callback, user_id=owner, session_id=browser)
        await connections.advance_connection(self._store, connection, connected=True)
        return dict(result.data)

    async def get(self, tenant: str, connection: str) -> Connection:
        return await self.describe(await self._row(connection, tenant))

    async def describe(self, row: Record) -> Connection:
        fields = {**dict(row), "user": row["user_id"] or None, "status": "disconnected"}
        fields["server"] = self._current_name(row, row["server"]) or row["server"]
        auth = self._auth_if_configured(row)
        with _as_api_error():
            tokens, status = (await auth.get_tokens(), await auth.status()) if auth else (None, None)
        if tokens and status:
            fields |= {"status": _STATUS[status.state], "scopes": status.scopes}
            fields["identity"], fields["workspace"] = identity(tokens.extra)
        return Connection.model_validate(fields)

    async def log_out(self, tenant: str, connection: str) -> Connection:
        auth = self._auth_if_configured(await self._row(connection, tenant))
        with _as_api_error():
            revoked = await auth.delete_tokens() if auth else False
        await connections.advance_connection(self._store, connection, connected=False)
        return (await self.get(tenant, connection)).model_copy(update={"revoked": revoked})

    async def forget_user(self, tenant: str, user: str) -> int:
        """Delete the tokens of all of a user's accounts, revoking those that can be. Returns how many there were."""

        async def end(row: Record) -> None:
            with suppress(CoveyError), _as_api_error():  # Tokens that cannot be read are deleted all the same.
                if auth := self._auth_if_configured(row):
                    await auth.delete_tokens()
            await connections.advance_connection(self._store, row["id"], connected=False)

        rows = await connections.connections_of(self._store, tenant, user)
        if rows:
            from covey.connections.oauth import vault_path

            await asyncio.gather(*map(end, rows))
            await secrets.remove_below(self._store, vault_path(tenant, user))
        await connections.disown(self._store, tenant, user)
        return sum(row["connected_at"] is not None and not row["server"].startswith(ARCADE) for row in rows)

    async def revoke_at_arcade(self, tenant: str, user: str) -> str | None:
        """Returns the cause, if some of the user's grants may be left."""
        if (config := self._backend.config.arcade) and config.granted_to(tenant):
            try:
                async with aclosing(arcade.Arcade(config)) as api:
                    await api.revoke_grants(arcade.user_id(tenant, user))
            except CoveyError as error:
                return str(error)
        return None

    async def _row(self, connection: str, tenant: str | None = None) -> Record:
        row = await connections.read_connection(self._store, connection)
        if row is None or tenant not in (None, row["tenant"]) or row["server"].startswith(ARCADE):
            raise not_found("connection", connection)
        return row

    def id_of(self, tenant: str, user: str | None, name: str, account: str | None = None) -> str:
        return connections.connection_id(tenant, user, str(self.server(tenant, name).url), account)

    def _current_name(self, row: Record, known_as: str) -> str | None:
        """A connection belongs to a URL. The operator may have renamed its server, or pointed it elsewhere."""
        tenant, user = row["tenant"], row["user_id"] or None
        offered = [name for name, s in self._backend.config.mcp.items() if s.needs_consent and s.granted_to(tenant)]
        names = [name for name in offered if self.id_of(tenant, user, name) == row["family"]]
        return known_as if known_as in names else next(iter(names), None)

    def _auth_if_configured(self, row: Record) -> "UserAuth | None":
        name = self._current_name(row, row["server"])
        return self._oauth_of(row, name).auth(row["tenant"], row["user_id"] or None, row["account"]) if name else None

    def _oauth_of(self, row: Record, known_as: str) -> "ServerOAuth":
        from covey.connections.oauth import ServerOAuth

        if (name := self._current_name(row, known_as)) is None:
            raise not_found("MCP server", known_as)
        if name not in self._oauth:
            self._oauth[name] = ServerOAuth(name, self._backend.config.mcp[name], self._backend.vault, self._public_url)
        return self._oauth[name]


@contextmanager
def _as_api_error() -> Iterator[None]:
    from mcp.client.oauth import OAuthError

    try:
        yield
    except OAuthError as error:
        if isinstance(error.__cause__, CoveyError):
            raise error.__cause__ from None
        raise ApiError(503, "unavailable", "The connection's tokens cannot be read now. Try again.") from None
