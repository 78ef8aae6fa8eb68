"""The MCP SDK's `OAuthApp`, set up for one server of `covey.toml` and backed by the vault."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

import httpx2
import jwt
from mcp.client import oauth as sdk

from covey.config import ServerConfig
from covey.config.servers import OAuthConfig
from covey.connections.egress import GuardedTransport
from covey.errors import ConfigError
from covey.fields import DEFAULT_ACCOUNT
from covey.text import dump
from covey.vault import Vault

CALLBACK_PATH = "/oauth/{issuer_hash}/callback"
METADATA_PATH = "/oauth/client.json"
CLIENT_NAME = "Covey"


class _VaultStore:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    async def get(self, key: sdk.StoreKey, /) -> str | None:
        return await self._vault.get(f"oauth/{key}")

    async def compare_and_set(
        self, key: sdk.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._vault.compare_and_set(f"oauth/{key}", expected, value, ttl)


def _user_id(tenant: str, user: str | None) -> str:
    return dump([tenant, user])


def vault_path(tenant: str, user: str) -> str:
    """All of a user's tokens and registrations lie below it, whatever the server and the account."""
    return f"oauth/{sdk.StoreKey.user_prefix(_user_id(tenant, user)).removesuffix('/')}"


class ServerOAuth:
    def __init__(self, name: str, server: ServerConfig, vault: Vault, public_url: str | None) -> None:
        server = server.resolved(name, "url", "oauth")
        self.url = str(server.url)
        self._vault = vault
        self._config = config = server.oauth or OAuthConfig()
        self._hosts = [
            *(str(urlsplit(url).hostname) for url in (self.url, config.issuer) if url),
            *config.trusted_hosts,
        ]
        self._settled: sdk.ServerSettings | None = None
        hosted = f"{public_url}{METADATA_PATH}" if public_url and public_url.startswith("https:") else None
        try:
            self._base = sdk.ServerSettings(
                issuer=config.issuer,
                scopes=config.scopes,
                authorization_params=config.authorization_params,
                client_registration="auto" if config.client_id else config.registration,
                allow_insecure_http=config.allow_insecure_http,
                allow_fixed_redirect_uri=config.trust_without_iss,
            )
            self.app = sdk.OAuthApp(
                CLIENT_NAME,
                store=_VaultStore(vault),
                redirect_uri=public_url and public_url + CALLBACK_PATH,
                client_metadata_url=config.client_metadata_url or hosted,
                server_settings=self._settings,
                http_client_factory=self._http,
            )
        except ValueError as error:
            raise ConfigError(f"mcp.{name}.oauth: {error}") from None

    def owner(self, tenant: str, user: str | None) -> str:
        """The SDK's user id. With client credentials the token is the application's, and everyone shares it."""
        return "application" if self._config.grant == "client_credentials" else _user_id(tenant, user)

    def auth(self, tenant: str, user: str | None, account: str | None = None) -> sdk.UserAuth:
        named = None if account == DEFAULT_ACCOUNT else account
        return self.app.auth(self.url, user_id=self.owner(tenant, user), account=named)

    async def preview(
        self, auth: sdk.UserAuth, challenge: sdk.Challenge | None, scopes: Sequence[str]
    ) -> tuple[sdk.Discovery, list[str]]:
        """The provider, and the scopes that a consent would ask for. Registers nothing and starts nothing."""
        context = self._context(await auth.get_settings())
        context = replace(context, challenge=challenge, tokens=await auth.get_tokens(), additional_scopes=scopes)
        discovery = await sdk.OAuthSteps().discover(context)
        return discovery, await sdk.OAuthSteps().select_scopes(context, discovery)

    def _http(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(transport=GuardedTransport(self._hosts))

    def _context(self, settings: sdk.ServerSettings) -> sdk.StepContext:
        return sdk.StepContext(server_url=self.url, settings=settings, http_client_factory=self._http)

    async def _settings(self, _: sdk.AuthContext) -> sdk.ServerSettings:
        config = self._config
        if config.client_id is None:
            return self._base
        if self._settled is None:
            client = sdk.RegisteredClient(
                issuer=config.issuer or await self._first_issuer(),
                client_id=config.client_id,
                client_secret=config.client_secret,
                assertion_provider=self._assertion if config.private_key else None,
            )
            self._settled = replace(self._base, client=client)
            if config.grant == "client_credentials":
                self._settled = replace(self._settled, grant=sdk.client_credentials, scopes=config.scopes or [])
        return self._settled

    async def _first_issuer(self) -> str:
        """The issuer that the server named at first contact. It is kept, so the secret cannot be steered away."""
        name = "issuer/" + hashlib.sha256(dump([self.url, self._config.client_id]).encode()).hexdigest()
        if kept := await self._vault.get(name):
            return kept
        discovery = await sdk.OAuthSteps().discover(self._context(self._base))
        return await self._vault.first(name, discovery.authorization_server.issuer)

    async def _assertion(self, audience: str) -> str:
        config, now = self._config, int(time.time())
        claims = {"iss": config.client_id, "sub": config.client_id, "aud": audience, "iat": now, "exp": now + 60}
        return jwt.encode({**claims, "jti": secrets.token_urlsafe()}, str(config.private_key), config.algorithm)
