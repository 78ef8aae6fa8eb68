"""Turns the names in `covey.toml` into pydantic-ai models."""

import inspect
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import httpx2
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from covey import redaction
from covey.config import Config, ModelConfig, expand
from covey.errors import ConfigError
from covey.http import bare_session, concurrent_client
from covey.prices import has_cache_price
from covey_workers.models.shortcuts import take_shortcuts

if TYPE_CHECKING:
    from aiohttp import ClientSession

_CONNECT_SECONDS = 10
_EXTRAS = ("bedrock", "cohere", "google", "groq", "huggingface", "mistral", "xai")


@dataclass(frozen=True)
class Endpoint:
    name: str
    """The alias, or `provider:model` where there is none."""
    model_id: str
    model: Model
    settings: dict[str, Any]
    config: ModelConfig

    @cached_property
    def context_window(self) -> int | None:
        return self.config.context_window or self.model.context_window

    @cached_property
    def caches(self) -> bool:
        """Whether a prompt that it has just read costs less the second time."""
        return bool(self.model.profile.get("supports_cache")) or has_cache_price(self.name, self.config)


class Catalog:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._endpoints: dict[str, Endpoint] = {}
        self._aliases: dict[tuple[str, str, str | None], str | None] = {}

    @cached_property
    def _http(self) -> httpx2.AsyncClient:
        return concurrent_client(timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS))

    @cached_property
    def _session(self) -> "ClientSession":
        return bare_session(_CONNECT_SECONDS)

    def get(self, name: str) -> Endpoint:
        if name not in self._endpoints:
            self._endpoints[name] = self._build(name)
        return self._endpoints[name]

    def place(self, model: Model, given: str | None) -> tuple[str, Endpoint | None]:
        """The name under which a user's own model is limited and priced: that of an alias for the same model at the
        same address, if there is one. With no endpoint if it is the model that `given` names."""
        if given and (built := self._endpoints.get(given)) and built.model is model:
            return given, None
        key = (model.system, model.model_name, model.base_url)
        if key not in self._aliases:
            self._aliases[key] = next((name for name in self._config.models if self._is(name, key)), None)
        if alias := self._aliases[key]:
            return alias, replace(self.get(alias), model=model, settings={})
        name = f"{model.system}:{model.model_name}"
        return name, Endpoint(name, name, model, {}, ModelConfig.model_construct(model=name, base_url=model.base_url))

    def _is(self, name: str, key: tuple[str, str, str | None]) -> bool:
        with suppress(ConfigError):
            model = self.get(name).model
            return (model.system, model.model_name, model.base_url) == key
        return False

    async def close(self) -> None:
        if self._endpoints:
            await self._http.aclose()
        if "_session" in vars(self):
            await self._session.close()

    def _build(self, name: str) -> Endpoint:
        config = self._config.model_named(name)
        if config is None:
            raise ConfigError(f"There is no model {name!r} in this worker's covey.toml.")
        values = config.model_dump(include={"model", "base_url", "api_key", "settings"}, exclude_none=True)
        if name in self._config.models:  # A name from a request must not read the environment.
            values = expand(values, f"models.{name}")
        model_id, settings = values.pop("model"), values.pop("settings")
        redaction.remember(values.get("api_key"))
        try:
            model = infer_model(model_id, lambda provider: self._provider(provider, values))
        except ImportError as error:
            extra = next((extra for extra in _EXTRAS if model_id.startswith(extra)), None)
            advice = f"Install Covey's `{extra}` extra: covey[{extra}]." if extra else redaction.describe(error)
            raise ConfigError(f"The provider of model {name!r} is not installed. {advice}") from None
        except (UserError, ValueError) as error:
            # What follows that is for users of the library.
            cause = re.sub(r" or pass it via .*", ".", redaction.diagnostic(str(error)))
            raise ConfigError(f"Model {name!r} cannot be used: {cause}") from None
        # The SDK's own retries would bypass the ledger and the cool-down.
        client = getattr(model.provider, "client", None)
        if hasattr(client, "max_retries"):
            client.max_retries = 0  # type: ignore[union-attr]
        elif model.system == "cohere":  # Its client takes this only per request.
            settings = {"max_retries": 0, **settings}
        if isinstance(key := getattr(client, "api_key", None), str):  # One that was read from a file ends in a newline.
            client.api_key = key.strip()  # type: ignore[union-attr]
        take_shortcuts(model, lambda: self._session)
        return Endpoint(name, model_id, model, settings, config)

    def _provider(self, name: str, options: dict[str, Any]) -> Provider[Any]:
        provider = infer_provider_class(name)
        redaction.remember(*(os.environ.get(variable) for variable in provider.credential_env_vars))
        accepted = inspect.signature(provider).parameters
        if refused := [key for key in options if key not in accepted or name.startswith("gateway/")]:
            raise ValueError(f"the provider {name!r} takes no {refused[0]}")
        if name.startswith("gateway/"):
            return infer_provider(name)
        # Some SDKs still take only a client of the original httpx.
        annotation = str(accepted["http_client"].annotation) if "http_client" in accepted else ""
        shares_client = "httpx2" in annotation or "HTTPClient" in annotation
        return provider(**options, **({"http_client": self._http} if shares_client else {}))
