"""What `covey check` looks at."""

import asyncio
from dataclasses import dataclass, field

import httpx2

from covey import tracing
from covey.backend import open_backend
from covey.config import Config
from covey.errors import ConfigError
from covey.fields import PLUGIN
from covey.http import options_for
from covey.redaction import describe, without_urls
from covey.settings import Settings
from covey.store import leases, secrets
from covey.store.database import Unavailable
from covey_cli.process import check_keys, config_of
from covey_workers import readiness
from covey_workers.models.catalog import Catalog
from covey_workers.tools.plugins import plugin_faults

_SECONDS = 5


@dataclass
class Findings:
    passed: list[str]
    warnings: list[str] = field(default_factory=list)
    """Broken plugins, and what is not up yet: a check may come before the first start."""


async def run_checks(settings: Settings, *, outside: bool) -> Findings:
    """Raises `ConfigError` at the first thing that is wrong."""
    settings.remember_secrets()
    config = config_of(settings)
    passed = [str(settings.config_path) if settings.config_path.exists() else "no covey.toml, so the defaults apply"]
    readiness.prepare_process(config, settings.config_path)
    catalog = Catalog(config)
    try:
        readiness.load_agents(config, catalog, config.agents)
        passed += [f"model {name}: {catalog.get(name).model_id}" for name in config.models]
        named = {*config.models, *(agent.model for agent in config.agents.values() if agent.model)}
        hosts = {f"model {name}": catalog.get(name).model.base_url for name in sorted(named)}
    finally:
        await catalog.close()
    passed += [f"agent {name}: {', '.join(agent.tools) or 'no tools'}" for name, agent in config.agents.items()]
    servers = {name: server for name, server in config.mcp.items() if not name.startswith(PLUGIN)}
    passed += [
        f"mcp {name}: {'stdio' if server.resolved(name).command else server.transport}"
        for name, server in servers.items()
    ]
    passed += [f"webhook {name}" for name, webhook in config.webhooks.items() if webhook.resolved(name)]
    passed += [f"schedule {name}: {each.cron} in {each.timezone}" for name, each in config.schedules.items()]
    with tracing.configured("covey"):
        hosts["traces"] = tracing.endpoint()
    found = Findings(passed, plugin_faults(config))
    passed += [
        f"plugin {name}" for name in config.plugins if not any(w.startswith(f"plugin {name}:") for w in found.warnings)
    ]
    hosts["arcade"] = config.arcade.resolved()[0] if config.arcade else None
    if settings.cluster:
        await _check_cluster(settings, config, found)
    if settings.url:
        await _check_api(settings.url, settings.api_key, found)
    if outside:
        hosts |= {f"mcp {name}": server.resolved(name).url for name, server in servers.items()}
        hosts |= {f"webhook {name}": webhook.resolved(name)[0] for name, webhook in config.webhooks.items()}
        await _check_hosts({name: url for name, url in hosts.items() if url}, found)
    return found


async def _check_cluster(settings: Settings, config: Config, found: Findings) -> None:
    check_keys(settings, api=settings.api_key is not None)
    try:
        async with open_backend(settings, config) as backend:
            if trouble := await backend.signals.trouble():
                raise ConfigError(trouble)
            for row in await secrets.read_secrets(backend.store, ""):
                await backend.vault.get(row["name"])
            workers = await leases.live_workers(backend.store)
    except Unavailable as error:
        raise ConfigError(str(error)) from None
    found.passed += ["PostgreSQL and its schema", "Redis", "COVEY_SECRET_KEY"]
    for queue in config.queues:
        count = sum(queue in worker.queues for worker in workers)
        (found.passed if count else found.warnings).append(f"queue {queue}: {count} worker{'s' * (count != 1)}")


async def _check_api(url: str, key: str | None, found: Findings) -> None:
    path, headers = ("/v1/agents", {"Authorization": f"Bearer {key}"}) if key else ("/readyz", {})
    answer = await _ask("GET", url.rstrip("/") + path, headers)
    if isinstance(answer, str):
        found.warnings.append(f"the API at {without_urls(url)} does not answer: {answer}")
    elif answer == 401:
        raise ConfigError("The API at COVEY_URL does not accept COVEY_API_KEY.")
    elif answer != 200:
        raise ConfigError(f"The API at COVEY_URL answered {answer}.")
    else:
        found.passed.append(f"the API at {without_urls(url)}")


async def _check_hosts(urls: dict[str, str], found: Findings) -> None:
    """Any answer shows that the name, the route, the proxy and the certificate are right. No credential is sent."""
    origins = {name: f"{(url := httpx2.URL(text)).scheme}://{url.netloc.decode()}" for name, text in urls.items()}
    distinct = list(set(origins.values()))
    answers = dict(zip(distinct, await asyncio.gather(*(_ask("HEAD", each, {}) for each in distinct)), strict=True))
    if failed := [f"{name} at {at} ({answers[at]})" for name, at in origins.items() if isinstance(answers[at], str)]:
        raise ConfigError(f"Cannot reach {'; '.join(failed)}.")
    found.passed += [f"{name} answers at {origin}" for name, origin in origins.items()]


async def _ask(method: str, url: str, headers: dict[str, str]) -> int | str:
    """The answer's status, or why there is none."""
    try:
        async with (
            httpx2.AsyncClient(timeout=_SECONDS, **options_for(url)) as client,
            client.stream(method, url, headers=headers) as response,
        ):
            return response.status_code
    except httpx2.HTTPError as error:
        return without_urls(describe(error))
