"""`covey.toml`: the models, agents and MCP servers that the operator offers."""

import tomllib
from pathlib import Path
from typing import Self

from pydantic import ValidationError, model_validator

from covey.config import plugins as installed
from covey.config.automation import RetentionConfig, ScheduleConfig, WebhookConfig
from covey.config.budgets import BudgetConfig
from covey.config.servers import ArcadeConfig, ServerConfig, ServerName
from covey.config.tables import (
    DEFAULT_QUEUE,
    DEFAULT_TENANT,
    AgentConfig,
    Granted,
    ModelConfig,
    Price,
    Table,
    is_model_id,
)
from covey.config.tenants import TenantConfig, TenantName
from covey.config.variables import expand
from covey.errors import ConfigError, describe_problems
from covey.fields import ARCADE, FAN_OUT, PLUGIN, Name, prefix_of
from covey.types.sessions import Source

__all__ = [
    "DEFAULT_QUEUE",
    "DEFAULT_TENANT",
    "AgentConfig",
    "Config",
    "ModelConfig",
    "Price",
    "ServerConfig",
    "expand",
    "is_model_id",
    "load_config",
    "parse_config",
]


class Config(Table):
    models: dict[Name, ModelConfig] = {}
    budgets: dict[Name, BudgetConfig] = {}
    mcp: dict[ServerName, ServerConfig] = {}
    """Once validated, it also has the servers of plugins, as `plugin/NAME/SERVER`."""
    arcade: ArcadeConfig | None = None
    plugins: dict[ServerName, Granted] = {}
    agents: dict[Name, AgentConfig] = {"default": AgentConfig(tools=[FAN_OUT])}
    schedules: dict[Name, ScheduleConfig] = {}
    webhooks: dict[Name, WebhookConfig] = {}
    retention: dict[Source, RetentionConfig] = {}
    tenants: dict[TenantName, TenantConfig] = {}

    def receivers(self, tenant: str, event: str) -> list[str]:
        return [name for name, webhook in self.webhooks.items() if webhook.wants(tenant, event)]

    @property
    def takes_consent(self) -> bool:
        """Whether a user may ever be sent a connect link."""
        return self.arcade is not None or any(server.needs_consent for server in self.mcp.values())

    def takes_accounts(self, tenant: str, name: str) -> bool:
        return name in self.mcp and self.mcp[name].needs_consent and self.mcp[name].granted_to(tenant)

    @property
    def queues(self) -> list[str]:
        return sorted({DEFAULT_QUEUE, *(agent.queue for agent in self.agents.values() if agent.queue)})

    def model_named(self, name: str) -> ModelConfig | None:
        """The model behind an alias or a `provider:model` name."""
        return self.models.get(name) or (ModelConfig(model=name) if is_model_id(name) else None)

    def fallback_chain(self, name: str) -> list[str]:
        chain = [name]
        while (model := self.models.get(chain[-1])) and model.fallback and model.fallback not in chain:
            chain.append(model.fallback)
        return chain

    @model_validator(mode="after")
    def _add_servers_of_plugins(self) -> Self:
        for name, grant in self.plugins.items():
            for server, table in installed.load(name).servers.items():
                self.mcp[f"{PLUGIN}{name}/{server}"] = table.model_copy(update={"tenants": grant.tenants})
        return self

    def _check_sources(self, key: str, agent: AgentConfig) -> None:
        definition, prefixes = agent.definition, dict[str, str]()
        if unknown := set(definition.servers) - set(self.mcp):
            raise ValueError(f"{key}.tools: there is no server {min(unknown)!r} under [mcp]")
        for source in definition.sources:
            if source.startswith(ARCADE) and self.arcade is None:
                raise ValueError(f"{key}.tools: {source!r} needs an [arcade] table")
            if source == f"{ARCADE}plugin":
                raise ValueError(f"{key}.tools: the name 'plugin' is reserved")
            if (other := prefixes.setdefault(prefix_of(source), source)) != source:
                raise ValueError(f"{key}.tools: {other!r} and {source!r} would share tool names. Rename the server")
        for name in (*definition.sources, *definition.plugin_tools, *agent.hooks):
            if name.startswith(PLUGIN) and (plugin := name.split("/")[1]) not in self.plugins:
                raise ValueError(f"{key}: {name!r} needs a [plugins.{plugin}] table, which enables the plugin")

    @model_validator(mode="after")
    def _references_resolve(self) -> Self:
        models = [(f"models.{name}.fallback", model.fallback) for name, model in self.models.items()]
        for name, agent in self.agents.items():
            models += [
                (f"agents.{name}.{key}", getattr(agent, key)) for key in ("model", "judge_model", "summary_model")
            ]
            models += [(f"agents.{name}.models", model) for model in agent.models]
            if unknown := set(agent.subagents) - set(self.agents):
                raise ValueError(f"agents.{name}.subagents: there is no agent {min(unknown)!r}")
            self._check_sources(f"agents.{name}", agent)
        for name, schedule in self.schedules.items():
            if schedule.agent not in self.agents:
                raise ValueError(f"schedules.{name}.agent: there is no agent {schedule.agent!r}")
            if not self.agents[schedule.agent].granted_to(schedule.tenant):
                raise ValueError(f"schedules.{name}.tenant: the agent's `tenants` does not list {schedule.tenant!r}")
        for key, model in models:
            if model is not None and self.model_named(model) is None:
                raise ValueError(f'{key}: {model!r} is neither an alias under [models] nor "provider:model"')
        return self


def load_config(path: Path, *, required: bool) -> Config:
    if not required and not path.exists():
        return Config()
    try:
        return parse_config(path.read_text(encoding="utf-8-sig"), path)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def parse_config(text: str, path: Path) -> Config:
    try:
        return Config.model_validate(tomllib.loads(text), context={"folder": path.parent})
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    except ValidationError as error:
        raise ConfigError(f"{path}: {describe_problems(error.errors())}") from None
