"""`covey.toml`: the models and agents that the operator offers."""

import os
import re
import tomllib
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from covey import redaction, text
from covey.definition import AgentFields, Definition, define
from covey.errors import ConfigError, describe_problems
from covey.fields import Duration, Label, Name
from covey.schemas import check_schema

DEFAULT_TENANT = "default"
DEFAULT_QUEUE = "default"
FAN_OUT = "fan_out"

Rate = Annotated[Decimal, Field(ge=0, le=1_000_000)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Price(Table):
    """USD per million tokens. Cached tokens cost the input rate unless they have their own."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class ModelConfig(Table):
    model: Label
    base_url: str | None = None
    api_key: str | None = Field(default=None, repr=False)
    price: Price | None = None
    fallback: str | None = None
    settings: dict[str, Any] = Field(default={}, repr=False)
    timeout: Duration = 600
    retry_for: Duration = 1800

    @field_validator("model")
    @classmethod
    def _names_a_provider(cls, model: str) -> str:
        if not is_model_id(model) and "${" not in model:
            raise ValueError('expected "provider:model", such as "openai:gpt-5-mini"')
        return model


class AgentConfig(AgentFields):
    description: str | None = None
    tenants: list[str] = [DEFAULT_TENANT]
    timeout: Duration | None = None
    queue: Name | None = None

    @cached_property
    def definition(self) -> Definition:
        return define(self)

    def granted_to(self, tenant: str) -> bool:
        return tenant in self.tenants or "*" in self.tenants

    @field_validator("output_schema", mode="before")
    @classmethod
    def _read_schema(cls, schema: Any, info: ValidationInfo) -> Any:
        if isinstance(schema, str) and info.context:
            try:
                schema = text.load((info.context["folder"] / schema).read_bytes())
            except OSError as error:
                raise ValueError(f"cannot read {schema}: {error.strerror}") from None
        if isinstance(schema, dict):
            check_schema(schema)
        return schema

    @field_validator("tools")
    @classmethod
    def _known_forms(cls, tools: list[str]) -> list[str]:
        for tool in tools:
            if tool != FAN_OUT and not re.fullmatch(r"[\w.]+:[\w.]+", tool):
                raise ValueError(f'{tool!r} is neither "{FAN_OUT}" nor "module:function"')
        return tools


class Config(Table):
    models: dict[Name, ModelConfig] = {}
    agents: dict[Name, AgentConfig] = {"default": AgentConfig(tools=[FAN_OUT])}

    def model_named(self, name: str) -> ModelConfig | None:
        """The model behind an alias or a `provider:model` name."""
        return self.models.get(name) or (ModelConfig(model=name) if is_model_id(name) else None)

    def fallback_chain(self, name: str) -> list[str]:
        chain = [name]
        while (model := self.models.get(chain[-1])) and model.fallback and model.fallback not in chain:
            chain.append(model.fallback)
        return chain

    @model_validator(mode="after")
    def _references_resolve(self) -> Self:
        models = [(f"models.{name}.fallback", model.fallback) for name, model in self.models.items()]
        for name, agent in self.agents.items():
            models += [(f"agents.{name}.model", agent.model), *((f"agents.{name}.models", m) for m in agent.models)]
            if unknown := set(agent.subagents) - set(self.agents):
                raise ValueError(f"agents.{name}.subagents: there is no agent {min(unknown)!r}")
        for key, model in models:
            if model is not None and self.model_named(model) is None:
                raise ValueError(f'{key}: {model!r} is neither an alias under [models] nor "provider:model"')
        return self


def is_model_id(name: str) -> bool:
    return re.fullmatch(r"[a-z][\w/-]*:[!-~]{1,200}", name) is not None


def load_config(path: Path, *, required: bool) -> Config:
    if not required and not path.exists():
        return Config()
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Config.model_validate(document, context={"folder": path.parent})
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise ConfigError(f"{path}: {describe_problems(error.errors())}") from None


def expand(value: Any, key: str) -> Any:
    """Replace each `${VAR}` in a config value, at the moment that a process needs it."""
    if isinstance(value, dict):
        return {name: expand(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [expand(item, key) for item in value]
    if not isinstance(value, str):
        return value

    def read(match: re.Match[str]) -> str:
        if not (found := os.environ.get(match[1], "").strip()):
            raise ConfigError(f"{key} needs the environment variable {match[1]}, which is not set.")
        if re.search("key|token|secret|password|header", f"{key.split('.', 2)[-1]} {match[1]}", re.IGNORECASE):
            redaction.remember(found)
        return found

    return re.sub(r"\$\{(\w+)\}", read, value)
