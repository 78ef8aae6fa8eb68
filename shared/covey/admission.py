"""Decides what a request may run. A caller picks among what `covey.toml` offers, and may only tighten its limits."""

import json
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from covey.config import DEFAULT_QUEUE, AgentConfig, Config
from covey.definition import Definition
from covey.errors import ConfigError, invalid
from covey.prices import dearest, has_batch_api, no_batch_api_message, unpriced_message
from covey.schemas import check_schema
from covey.store.submissions import Idempotency, NewRun
from covey.text import digest_of, dump
from covey.types import RunRequest

MAX_SETTING_BYTES = 65_536
_FURTHEST_START = 10 * 366 * 86_400


def admit(config: Config, tenant: str, request: RunRequest, *, budgeted: bool = False) -> NewRun:
    """`budgeted`: a budget applies that the request does not show."""
    agent = config.agents.get(request.agent)
    if agent is None or not agent.granted_to(tenant):
        offered = ", ".join(name for name, agent in config.agents.items() if agent.granted_to(tenant))
        raise invalid(f"agent: there is no agent {request.agent!r}. Choose from: {offered}.", "unknown_agent")
    for field in ("timeout", "max_turns", "budget_usd"):
        asked, limit = getattr(request, field), getattr(agent, field)
        if asked and limit and asked > limit:
            raise invalid(f"{field}: the agent's limit is {limit:g}, and a request may only lower it.")
    if unknown := [name for name in request.accounts if not config.takes_accounts(tenant, name)]:
        raise invalid(f"accounts: there is no MCP server {unknown[0]!r} that users connect to.")
    require_small(metadata=request.metadata, output_schema=request.output_schema)
    if request.start_at and request.start_at.timestamp() > time.time() + _FURTHEST_START:
        raise invalid("start_at: must be within ten years.")
    if agent.queue and request.queue not in (None, agent.queue):
        raise invalid(f"queue: the agent runs only on the queue {agent.queue!r}.")
    definition = agent.definition.changed(**_changes(config, agent, request))
    budget_usd = request.budget_usd or agent.budget_usd
    periodic = any(budget.binds(tenant, request.user) for budget in config.budgets.values())
    require_fit_models(config, tenant, definition, budgeted=bool(budgeted or budget_usd or periodic))
    if definition.entry and definition.goal:
        raise invalid(f"goal: the agent {request.agent!r} runs its own code, which no judge can send back to work.")
    return NewRun(
        tenant=tenant,
        agent=request.agent,
        definition=definition,
        budget_usd=budget_usd,
        input=request.input,
        queue=request.queue or agent.queue or DEFAULT_QUEUE,
        user=request.user,
        priority=request.priority,
        timeout=request.timeout or agent.timeout,
        stream=request.stream,
        metadata=request.metadata,
        files=request.files,
        finish_by=_finish_by(request),
    )


def _finish_by(request: RunRequest) -> float | None:
    if isinstance(request.finish_by, datetime):
        return request.finish_by.timestamp()
    start = max(time.time(), request.start_at.timestamp() if request.start_at else 0)
    return request.finish_by and start + request.finish_by


def require_small(**fields: Any) -> None:
    for field, value in fields.items():
        if value and len(dump(value).encode()) > MAX_SETTING_BYTES:
            raise invalid(f"{field}: must be at most {MAX_SETTING_BYTES} bytes of JSON.")


def _changes(config: Config, agent: AgentConfig, request: RunRequest) -> dict[str, Any]:
    if request.model is None and agent.model is None and agent.entry is None:
        raise invalid(f'model: the agent {request.agent!r} has none, so name one as "provider:model".', "unknown_model")
    if request.model and config.model_named(request.model) is None:
        aliases = ", ".join(config.models) or "there are none"
        raise invalid(f'model: expected "provider:model" or an alias ({aliases}).', "unknown_model")
    if request.output_schema is not None:
        try:
            check_schema(request.output_schema)
        except ValueError as error:
            raise invalid(f"output_schema: {error}") from None
    asked = {field: getattr(request, field) for field in ("model", "max_turns", "output_schema", "goal", "economy")}
    asked["accounts"] = request.accounts or None
    return {field: value for field, value in asked.items() if value is not None}


def require_fit_models(config: Config, tenant: str, root: Definition, *, budgeted: bool) -> None:
    """Every model that the tree could call needs a price under a budget, and a batch API in economy mode."""
    pending, seen = [(root, root.model, budgeted, root.economy)], set()
    while pending:
        agent, model, budgeted, economy = entry = pending.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if model and (budgeted or economy):
            _require_fit(config, model, agent.searches, budgeted, economy)
        for helper in filter(None, (agent.judge_model, agent.summary_model)):
            _require_fit(config, helper, 0, budgeted, economy=False)
        pending += [(agent, choice, budgeted, economy) for choice in agent.models]
        for child in (config.agents[name] for name in agent.subagents if config.agents[name].granted_to(tenant)):
            modes = (budgeted or child.budget_usd is not None, economy or child.economy)
            pending += [(child.definition, choice, *modes) for choice in (child.model or model, *agent.models)]


def _require_fit(config: Config, first: str, searches: int, budgeted: bool, economy: bool) -> None:
    for name in config.fallback_chain(first):
        with suppress(ConfigError):  # Only workers have the variable that names it, and they check too.
            if (found := config.model_named(name)) and budgeted and dearest(name, found, 1, 1, searches) is None:
                raise invalid(unpriced_message(name, searches), "unpriced_model")
            if found and economy and not has_batch_api(name, found):
                raise invalid(no_batch_api_message(name), "no_batch_api")


def idempotency_of(key: str | None, request: BaseModel, content_digest: str = "") -> Idempotency | None:
    if key is None:
        return None
    if not (0 < len(key) <= 255 and key.isascii() and key.isprintable()):
        raise invalid("Idempotency-Key: must be 1 to 255 printable ASCII characters.")
    canonical = json.dumps(request.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    return Idempotency(key, digest_of(canonical + content_digest))
