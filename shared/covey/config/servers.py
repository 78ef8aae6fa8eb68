"""The tables of `covey.toml` for MCP servers and Arcade."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from covey import redaction
from covey.config.tables import Granted, Table
from covey.config.variables import expand, looks_secret
from covey.errors import ConfigError
from covey.fields import Count, Duration, is_url


def _server_name(name: str) -> str:
    # Never two underscores together, so that `server__tool` splits in only one way.
    if not re.fullmatch(r"(?=.{1,32}$)[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name):
        raise ValueError(
            "a server's name, like a plugin's, has up to 32 letters and digits, with single `_` or `-` between them"
        )
    if name == "plugin":
        raise ValueError("this name is reserved")
    return name


ServerName = Annotated[str, AfterValidator(_server_name)]


class OAuthConfig(Table):
    enabled: bool = True
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    client_id: str | None = None
    client_secret: str | None = Field(default=None, repr=False)
    private_key: str | None = Field(default=None, repr=False)
    algorithm: str = "RS256"
    issuer: str | None = None
    scopes: list[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]] | None = None
    authorization_params: dict[str, str] = {}
    registration: Literal["auto", "dynamic"] = "auto"
    client_metadata_url: str | None = None
    trust_without_iss: bool = False
    allow_insecure_http: bool = False
    trusted_hosts: list[str] = []

    @model_validator(mode="after")
    def _client_is_whole(self) -> Self:
        if not self.client_id and (self.client_secret or self.private_key or self.grant == "client_credentials"):
            raise ValueError("client_id is missing")
        return self


class SourceConfig(Granted):
    max_concurrency: Count | None = None
    price_per_call: Annotated[Decimal, Field(ge=0, le=1_000_000)] | None = None
    connect_timeout: Duration = 60
    retry_for: Duration = 300


class ArcadeConfig(SourceConfig):
    api_key: str = Field(default="${ARCADE_API_KEY}", min_length=1, repr=False)
    base_url: str = Field(default="https://api.arcade.dev", repr=False)

    def resolved(self) -> tuple[str, str]:
        """The URL and the key, which is masked from now on."""
        url, key = expand(self.base_url, "arcade.base_url"), expand(self.api_key, "arcade.api_key")
        redaction.remember(key)
        if not is_url(url, "http", "https"):
            raise ConfigError("arcade.base_url must look like https://host.")
        return url, key


class ServerConfig(SourceConfig):
    description: str | None = Field(default=None, max_length=1000)
    url: str | None = Field(default=None, repr=False)
    transport: Literal["http", "sse"] = "http"
    headers: dict[str, str] = Field(default={}, repr=False)
    oauth: OAuthConfig | None = None

    command: str | None = None
    args: list[str] = Field(default=[], repr=False)
    env: dict[str, str] = Field(default={}, repr=False)
    cwd: str | None = None
    shared: bool = False

    elicitation: bool = True
    idle_timeout: Duration = 300

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either url or command")
        kind, foreign = (
            ("url", {"args", "env", "cwd", "shared"}) if self.url else ("command", {"transport", "headers", "oauth"})
        )
        if misplaced := foreign & self.model_fields_set:
            raise ValueError(f"{min(misplaced)} does not go with {kind}")
        if self.url and "${" not in self.url and not is_url(self.url, "http", "https"):
            raise ValueError("url must look like https://host/path")
        if self.oauth and self.oauth.enabled and "authorization" in map(str.lower, self.headers):
            raise ValueError("oauth does not go with an Authorization header")
        return self

    @property
    def uses_oauth(self) -> bool:
        """A 401 from a server that is sent a fixed credential means that the credential is wrong."""
        return self.url is not None and (self.oauth.enabled if self.oauth else not any(map(looks_secret, self.headers)))

    @property
    def needs_consent(self) -> bool:
        return self.uses_oauth and (self.oauth or OAuthConfig()).grant == "authorization_code"

    def resolved(self, name: str, *keys: str) -> Self:
        """With `${VAR}` replaced in these keys, or in all. Credentials in them are masked from now on."""
        values: dict[str, Any] = self.model_dump(exclude_unset=True)
        values |= expand({key: value for key, value in values.items() if key in keys or not keys}, f"mcp.{name}")
        for table in ("headers", "env", "oauth"):
            for key, value in values.get(table, {}).items():
                if looks_secret(key) and isinstance(value, str) and "${" not in value:
                    redaction.remember(re.sub(r"(?i)^(bearer|basic|token) +", "", value))
        try:
            return self.model_validate(values)
        except ValueError:
            raise ConfigError(
                f"mcp.{name}: its url is not an http:// or https:// URL once variables are read."
            ) from None
