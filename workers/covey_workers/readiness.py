"""Finds what is wrong with an agent's models and tools before any run does."""

import os
import re
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from covey import redaction
from covey.config import DEFAULT_QUEUE, Config, expand
from covey.errors import ConfigError
from covey.fields import ARCADE, PLUGIN
from covey_workers.entries.loading import load_entry
from covey_workers.hooks import load_hooks
from covey_workers.models.catalog import Catalog
from covey_workers.models.search import require_search
from covey_workers.tools.toolbox import build_toolbox


def prepare_process(config: Config, config_path: Path) -> None:
    _mask_credentials(config)
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
    folder = str(config_path.resolve().parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)


def _mask_credentials(config: Config) -> None:
    """Before any tool runs, and also for models and servers that no run has used yet."""
    redaction.remember(*(v for name, v in os.environ.items() if re.search(r"_(KEY|TOKEN|SECRET|PASSWORD)$", name)))
    for name, model in config.models.items():
        with suppress(ConfigError):
            redaction.remember(expand(model.api_key, f"models.{name}.api_key"))
    for name, table in [*config.mcp.items(), *config.webhooks.items()]:
        with suppress(ConfigError):
            table.resolved(name)  # type: ignore[attr-defined]
    if config.arcade:
        with suppress(ConfigError):
            config.arcade.resolved()


def agents_on(config: Config, queues: Collection[str]) -> list[str]:
    return [name for name, agent in config.agents.items() if (agent.queue or DEFAULT_QUEUE) in queues]


def load_agents(config: Config, catalog: Catalog, names: Iterable[str], *, with_models: bool = True) -> None:
    """Import the tools and build the models of these agents. Raises `ConfigError` for the first that fails."""
    for name in names:
        agent = config.agents[name]
        try:
            build_toolbox(agent.definition)
            if agent.entry:
                load_entry(agent.entry)
            for path in agent.hooks:
                if not path.startswith(PLUGIN):  # A broken plugin stops no worker.
                    load_hooks(path)
            if config.arcade and any(source.startswith(ARCADE) for source in agent.definition.sources):
                config.arcade.resolved()
            for model in filter(None, [agent.judge_model, agent.summary_model] if with_models else []):
                catalog.get(model)
            for model in filter(None, [agent.model, *agent.models] if with_models else []):
                for link in config.fallback_chain(model):
                    endpoint = catalog.get(link)
                    if agent.definition.searches:
                        require_search(endpoint)
        except ConfigError as error:
            raise ConfigError(f"agents.{name}: {error}") from None
