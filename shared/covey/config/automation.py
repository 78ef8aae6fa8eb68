"""The tables of `covey.toml` for schedules, webhooks and retention."""

import base64
import binascii
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from covey import redaction
from covey.config.tables import DEFAULT_TENANT, Granted, Table
from covey.config.variables import expand
from covey.errors import ConfigError
from covey.fields import Age, Duration, Name, is_url, matches
from covey.types.schedules import ScheduleSpec
from covey.types.webhooks import EVENTS


class ScheduleConfig(ScheduleSpec):
    tenant: Name = DEFAULT_TENANT


class WebhookConfig(Granted):
    url: str = Field(repr=False)
    secret: str = Field(repr=False)
    events: list[str] = ["*"]
    timeout: Annotated[Duration, Field(le=300)] = 15
    retry_for: Annotated[Duration, Field(le=21 * 86_400)] = 3 * 86_400
    """Well within the time for which a delivery is kept."""

    @field_validator("events")
    @classmethod
    def _known(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            if not matches(EVENTS, [pattern]):
                raise ValueError(f"{pattern!r} matches no event. They are: {', '.join(EVENTS)}")
        return patterns

    def wants(self, tenant: str, event: str) -> bool:
        return self.granted_to(tenant) and matches([event], self.events)

    def resolved(self, name: str) -> tuple[str, bytes]:
        """The URL and the signing key. Both are masked from now on, since a URL may be a credential too."""
        url, secret = expand(self.url, f"webhooks.{name}.url"), expand(self.secret, f"webhooks.{name}.secret")
        redaction.remember(secret, encoded := secret.removeprefix("whsec_"), *[url] * ("${" in self.url))
        if not is_url(url, "http", "https"):
            raise ConfigError(f"webhooks.{name}.url must look like https://host/path.")
        try:
            key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except (binascii.Error, ValueError):
            key = b""
        if len(key) < 16:
            advice = "Make one with: echo whsec_$(openssl rand -base64 32)"
            raise ConfigError(f"webhooks.{name}.secret must be whsec_ and at least 16 bytes in base64. {advice}")
        return url, key


class RetentionConfig(Table):
    max_age: Age | None = None
    max_count: Annotated[int, Field(strict=True, ge=1, le=10**9)] | None = None

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if self.max_age is None and self.max_count is None:
            raise ValueError("give max_age, max_count or both")
        return self
