"""Users' connections to one MCP server, and their tokens."""

from contextlib import suppress

from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError

from covey.backend import Backend
from covey.connections.oauth import ServerOAuth
from covey.connections.providers import identity
from covey.store import connections
from covey.store.store import outlasting
from covey_workers.mcp.delivery import Delivery
from covey_workers.mcp.pool import Owner
from covey_workers.mcp.troubles import Challenged, Failure
from covey_workers.remote.troubles import ServerDown


class TokenReplaced(Exception):
    """A result held a challenge, and there is a new token to try."""

    def __init__(self, challenge: Challenge) -> None:
        self.challenge = challenge


class Access:
    def __init__(self, name: str, backend: Backend) -> None:
        declared = backend.config.mcp[name]
        self._declared, self._store = declared, backend.store
        self.oauth = (
            ServerOAuth(name, declared, backend.vault, backend.settings.public_url) if declared.uses_oauth else None
        )

    def connection_of(self, owner: Owner) -> str:
        return connections.connection_id(owner.tenant, owner.user, str(self._declared.url), owner.account)

    async def accounts_of(self, owner: Owner) -> list[str]:
        """Those that the user has connected."""
        family = self.connection_of(owner._replace(account=None))
        return await outlasting(lambda: connections.connected_accounts(self._store, family))

    async def identity_of(self, owner: Owner) -> str | None:
        with suppress(OAuthError):
            if self.oauth and (tokens := await self.oauth.auth(*owner).get_tokens()):
                return " in ".join(filter(None, identity(tokens.extra))) or None
        return None

    async def require_token(self, owner: Owner) -> None:
        """Raises `Challenged` if the user has none and could get one. Some servers list their tools to anyone."""
        if self.oauth and self._declared.needs_consent:
            generation, auth = await self.generation(owner), self.oauth.auth(*owner)
            with suppress(OAuthError):  # It has no sign-in, or the call that needs one will say what is wrong.
                try:
                    await auth.get_access_token()
                except AuthorizationRequiredError:
                    await auth.discover()
                    raise Challenged(generation, None) from None

    async def unless_granted(self, owner: Owner, trouble: Failure, delivery: Delivery) -> Failure:
        """If the token that was refused has the scopes that the server asks for, asking the user again cannot help."""
        challenge = trouble.challenge if isinstance(trouble, Challenged) else None
        if self.oauth and challenge and challenge.insufficient_scope and challenge.scopes:
            with suppress(OAuthError):
                tokens = await self.oauth.auth(*owner).get_tokens()
                if tokens and tokens.access_token == delivery.token and set(challenge.scopes) <= set(tokens.scopes):
                    return ServerDown("it refuses a token that has the scopes that it asks for", transient=False)
        return trouble

    async def replace_token(self, owner: Owner, token: str | None, challenge: Challenge) -> None:
        """Treat a challenge inside a result as the SDK treats one in a header."""
        if self.oauth:
            try:
                await self.oauth.auth(*owner).get_access_token(rejected_token=token, challenge=challenge)
            except AuthorizationRequiredError as error:
                error.challenge = challenge
                raise
        raise TokenReplaced(challenge)

    async def generation(self, owner: Owner) -> int:
        if not self._declared.needs_consent:
            return 0
        row = await outlasting(lambda: connections.read_connection(self._store, self.connection_of(owner)))
        return int(row["generation"]) if row else 0
