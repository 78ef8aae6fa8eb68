"""The tables of `covey.toml` for models and agents."""

import re
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from covey import text
from covey.definition import AgentFields, Definition, define
from covey.fields import ARCADE_TOOLS, FAN_OUT, MCP_TOOLS, PLUGIN_TOOLS, WEB_SEARCH, Duration, Label, Name
from covey.money import Cap
from covey.schemas import check_schema

DEFAULT_TENANT = "default"
DEFAULT_QUEUE = "default"

_TOOL_FORMS = (MCP_TOOLS, ARCADE_TOOLS, PLUGIN_TOOLS, re.compile(r"(?!arcade:)[\w.]+:[\w.]+"))

Rate = Annotated[Decimal, Field(ge=0, le=1_000_000)]
Limit = Annotated[int, Field(strict=True, ge=1, le=10**12)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Price(Table):
    """USD per million tokens. Cached tokens cost the input rate unless they have their own."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    web_search: Rate | None = None
    """USD per search."""
    batch_factor: Annotated[Decimal, Field(ge=0, le=1)] = Decimal("0.5")
    """The share of these token prices that the batch API charges."""


class ModelConfig(Table):
    model: Label
    base_url: str | None = None
    api_key: str | None = Field(default=None, repr=False)
    price: Price | None = None
    fallback: str | None = None
    settings: dict[str, Any] = Field(default={}, repr=False)
    timeout: Duration = 600
    retry_for: Duration = 1800
    context_window: Limit | None = None
    rpm: Limit | None = None
    tpm: Limit | None = None
    max_concurrency: Limit | None = None

    @field_validator("model")
    @classmethod
    def _names_a_provider(cls, model: str) -> str:
        if not is_model_id(model) and "${" not in model:
            raise ValueError('expected "provider:model", such as "openai:gpt-6.1-terra"')
        return model


class Granted(Table):
    tenants: list[str] = [DEFAULT_TENANT]

    def granted_to(self, tenant: str) -> bool:
        return tenant in self.tenants or "*" in self.tenants


class AgentConfig(AgentFields, Granted):
    description: str | None = None
    timeout: Duration | None = None
    queue: Name | None = None
    budget_usd: Cap | None = None

    @cached_property
    def definition(self) -> Definition:
        return define(self)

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
            if tool not in (FAN_OUT, WEB_SEARCH) and not any(form.fullmatch(tool) for form in _TOOL_FORMS):
                forms = '"module:function", "mcp:server", "arcade:toolkit" or "plugin/name"'
                raise ValueError(f'{tool!r} is not "{FAN_OUT}", "{WEB_SEARCH}", {forms}')
        return tools


def is_model_id(name: str) -> bool:
    return re.fullmatch(r"[a-z][\w/-]*:[!-~]{1,200}", name) is not None
