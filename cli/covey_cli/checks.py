"""What `covey check` looks at."""

from redis import RedisError

from covey.backend import open_backend
from covey.errors import ConfigError
from covey.redaction import describe
from covey.settings import Settings
from covey.store.database import Unavailable
from covey_cli.process import check_keys, config_of
from covey_workers import readiness
from covey_workers.models.catalog import Catalog


async def run_checks(settings: Settings) -> list[str]:
    """What passed. Raises `ConfigError` at the first thing that does not."""
    settings.remember_secrets()
    config = config_of(settings)
    passed = [str(settings.config_path) if settings.config_path.exists() else "no covey.toml, so the defaults apply"]
    readiness.prepare_process(config, settings.config_path)
    catalog = Catalog(config)
    try:
        readiness.load_agents(config, catalog, config.agents)
        passed += [f"model {name}: {catalog.get(name).model_id}" for name in config.models]
    finally:
        await catalog.close()
    passed += [f"agent {name}: {', '.join(agent.tools) or 'no tools'}" for name, agent in config.agents.items()]
    passed += [
        f"mcp {name}: {'stdio' if server.resolved(name).command else server.transport}"
        for name, server in config.mcp.items()
    ]
    passed += [f"webhook {name}" for name, webhook in config.webhooks.items() if webhook.resolved(name)]
    passed += [f"schedule {name}: {each.cron} in {each.timezone}" for name, each in config.schedules.items()]
    if settings.cluster:
        check_keys(settings, api=settings.api_key is not None)
        try:
            async with open_backend(settings, config) as backend:
                await backend.signals.ping()
        except Unavailable as error:
            raise ConfigError(str(error)) from None
        except (RedisError, OSError) as error:
            raise ConfigError(f"Redis is not available: {describe(error)}") from None
        passed += ["PostgreSQL and its schema", "Redis"]
    return passed
