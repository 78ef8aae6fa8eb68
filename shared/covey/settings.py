"""Settings from the environment and `.env`."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import parse_qs, unquote

from dotenv import load_dotenv
from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from covey import redaction
from covey.errors import ConfigError, describe_problems
from covey.fields import is_url

_SCHEMES = {
    "database_url": ("postgresql", "postgres"),
    "redis_url": ("redis", "rediss"),
    "url": ("http", "https"),
    "public_url": ("http", "https"),
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="COVEY_",
        env_ignore_empty=True,
        env_file=".env",
        env_file_encoding="utf-8-sig",
        extra="ignore",
        str_strip_whitespace=True,
    )

    config: Path | None = None
    data_dir: Path = Path(".covey")
    database_url: str | None = Field(default=None, repr=False)
    redis_url: str | None = Field(default=None, repr=False)
    secret_key: str | None = Field(default=None, repr=False)
    api_key: str | None = Field(default=None, repr=False, pattern=r"^[!-~]+$")
    metrics_key: str | None = Field(default=None, repr=False, pattern=r"^[!-~]+$", min_length=16)
    url: str | None = None
    tenant: str | None = None
    public_url: str | None = None
    lease_seconds: Annotated[float, Field(ge=1, le=3600)] = 10
    stall_seconds: Annotated[float, Field(ge=1)] = 300
    hand_back_seconds: Annotated[float, Field(ge=0, le=86_400)] = 600
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def cluster(self) -> bool:
        return self.database_url is not None

    @property
    def config_path(self) -> Path:
        return self.config or Path("covey.toml")

    @field_validator(*_SCHEMES)
    @classmethod
    def _well_formed(cls, url: str | None, info: ValidationInfo) -> str | None:
        schemes = _SCHEMES[str(info.field_name)]
        # A database's URL may name a socket in its query, or several hosts.
        loose = info.field_name == "database_url" and re.fullmatch(r"postgres(ql)?://[!-~]*", url or "")
        if url is None or loose or is_url(url, *schemes):
            return url
        raise ValueError(f"expected a URL such as {schemes[0]}://host:port")

    @field_validator("log_format", "log_level", mode="before")
    @classmethod
    def _any_case(cls, word: str) -> str:
        return word.strip().lower()

    @field_validator("redis_url")
    @classmethod
    def _verified(cls, url: str | None) -> str | None:
        """Left to itself, Celery would accept any certificate."""
        if url is None:
            return None
        options = parse_qs(query := url.partition("?")[2])
        if not url.startswith("rediss:"):
            if any(name.startswith("ssl_") for name in options):
                raise ValueError("its ssl_ options need rediss://")
            return url
        if "ssl_cert_reqs" not in options:
            return f"{url.removesuffix('?')}{'&' if query else '?'}ssl_cert_reqs=required"
        if options["ssl_cert_reqs"] not in (["required"], ["optional"], ["none"]):
            raise ValueError("ssl_cert_reqs must be required, optional or none")
        return url

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.database_url is None) != (self.redis_url is None):
            raise ValueError("set both COVEY_DATABASE_URL and COVEY_REDIS_URL for cluster mode, or neither")
        return self

    def remember_secrets(self) -> None:
        redaction.remember(self.api_key, self.metrics_key, *(self.secret_key or "").replace(" ", "").split(","))
        for url in filter(None, (self.database_url, self.redis_url)):
            if password := re.match(r"\w+://[^:/]*:(.+)@", url):
                redaction.remember(url, password[1], unquote(password[1]))
            for option in re.findall(r"[?&]\w*password=([^&]+)", url):
                redaction.remember(option, unquote(option))


def load_settings(*, export: bool = False) -> Settings:
    """With `export`, `.env` also enters the environment, where providers and `${VAR}` look for their keys."""
    try:
        if export:
            load_dotenv(".env", encoding="utf-8-sig")
        return Settings()
    except UnicodeDecodeError:
        raise ConfigError(".env is not UTF-8 text. Save it as UTF-8.") from None
    except ValidationError as error:
        named = [{**e, "loc": [f"COVEY_{str(part).upper()}" for part in e["loc"]]} for e in error.errors()]
        raise ConfigError(describe_problems(named)) from None
