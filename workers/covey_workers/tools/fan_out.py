"""The `fan_out` tool: runs tasks as subagents while the parent is parked."""

import json
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_ai.tools import ToolDefinition

from covey.config import Config
from covey.definition import Definition
from covey.errors import ApiError, ToolError, invalid
from covey.fields import FAN_OUT, Count, Duration
from covey.money import format_usd
from covey.store import fanouts, views
from covey.store.store import outlasting
from covey.store.submissions import NewRun
from covey.store.waits import Want
from covey.types import Run, RunStatus, WaitKind
from covey_workers.history import Call
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Action, Result

_DEFAULT_WIDTH = 16
_DESCRIPTION = (
    "Run tasks in parallel, each in a subagent of its own, and wait for all of them. "
    "Returns each task's status and output, in the order given. One failure does not affect the others."
)


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tasks: list[Annotated[str, Field(min_length=1)]]
    agent: str | None = None
    model: str | None = None
    context: Literal["fork", "fresh"] | None = None
    forbidden_tools: list[str] | None = None
    max_concurrency: Count | None = None
    timeout: Duration | None = None


class FanOut:
    full_name = FAN_OUT
    idempotent = True

    def __init__(self, agent: Definition) -> None:
        strings = {"type": "array", "items": {"type": "string"}}
        properties: dict[str, Any] = {
            "tasks": {**strings, "description": "One complete instruction per subagent."},
            "context": {
                "type": "string",
                "enum": ["fork", "fresh"],
                "description": "fork: a subagent sees this conversation (the default, unless `agent` is given). "
                "fresh: it sees only its task.",
            },
            "forbidden_tools": {**strings, "description": "Tools that the subagents may not call. * matches anything."},
            "max_concurrency": {"type": "integer", "description": f"How many run at once. Default {_DEFAULT_WIDTH}."},
            "timeout": {"type": "number", "description": "Seconds for the whole group, queueing included."},
        }
        if agent.subagents:
            properties["agent"] = {"type": "string", "enum": agent.subagents, "description": "Default: like yourself."}
        if agent.models:
            properties["model"] = {"type": "string", "enum": agent.models, "description": "Default: the agent's own."}
        schema = {"type": "object", "properties": properties, "required": ["tasks"]}
        self.definition = ToolDefinition(name=FAN_OUT, description=_DESCRIPTION, parameters_json_schema=schema)

    def timeout(self, default: float) -> None:
        return None

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        asked = _Arguments.model_validate(arguments)
        if stretch.claim.depth >= stretch.agent.max_depth:
            raise ToolError(
                f"Subagents may nest only {stretch.agent.max_depth} deep (max_depth). Do the work yourself."
            )
        group = fanouts.FanOut(
            group_id=call.id,
            members=lambda: _plan(stretch, stretch.backend.config, asked),
            width=asked.max_concurrency or (max(1, len(asked.tasks)) if stretch.agent.economy else _DEFAULT_WIDTH),
            timeout=asked.timeout,
            tree_limit=stretch.agent.max_subagents,
        )

        async def action() -> Result | Parked:
            store, count = stretch.backend.store, len(asked.tasks)
            if not count:
                return Result("[]")
            try:
                if not await fanouts.join_group(store, stretch.claim, group):
                    return Parked([Want(WaitKind.CHILDREN, call.id)])
            except ApiError as refused:
                raise ToolError(refused.detail) from None
            members = views.RunFilter(parent_id=stretch.run.id, group_id=call.id)
            children = (await outlasting(lambda: views.list_runs(store, stretch.run.tenant, members, limit=count))).data
            rows = [_row(index, child) for index, child in enumerate(children)]
            return Result(_json(rows), digest=lambda room: _digest(rows, room))

        return action


def _plan(stretch: Stretch, config: Config, asked: _Arguments) -> list[NewRun]:
    parent, run = stretch.agent, stretch.run
    name = asked.agent or run.agent
    fork = asked.context == "fork" or (asked.context is None and name == run.agent)
    queue, timeout, budget = run.queue, None, None
    if name == run.agent:
        # The schema and the goal are for the parent's answer. A fork still sees them, to keep the same instructions.
        base = parent.changed(check_output=False) if fork else parent.changed(output_schema=None, goal=None)
    else:
        other = config.agents.get(name)
        if name not in parent.subagents or other is None or not other.granted_to(run.tenant):
            raise invalid(f"The agent {name!r} is not available here.")
        base, queue, timeout, budget = other.definition, other.queue or queue, other.timeout, other.budget_usd
    if asked.model and asked.model not in (parent.model, base.model, *parent.models):
        raise invalid(f"The model {asked.model!r} is not available here.")
    agent = base.changed(
        model=asked.model or base.model or parent.model,
        forbidden_tools=sorted({*parent.forbidden_tools, *base.forbidden_tools, *(asked.forbidden_tools or ())}),
        approve=sorted({*parent.approve, *base.approve}),
        hooks=[
            *(hook for hook in base.hooks if hook not in parent.hooks),
            *parent.hooks,
        ],  # The parent has the last word.
        skipped_servers=parent.skipped_servers | stretch.history.skipped_servers,
        accounts=parent.accounts | stretch.history.accounts,
        economy=parent.economy or base.economy,
        max_depth=parent.max_depth,
        max_subagents=parent.max_subagents,
    )
    fork_turn = stretch.history.turn if fork else None
    inherited: dict[str, Any] = {"user": run.user_id, "priority": run.priority, "metadata": run.meta}
    inherited["finish_by"] = run.finish_by
    return [
        NewRun(
            run.tenant, name, agent, task, queue, timeout=timeout, fork_turn=fork_turn, budget_usd=budget, **inherited
        )
        for task in asked.tasks
    ]


def _row(index: int, child: Run) -> dict[str, Any]:
    return {
        "index": index,
        "run_id": child.id,
        "status": child.status,
        "output": child.output,
        "error": child.error and child.error.model_dump(),
        "duration_s": child.duration_s,
        "cost_usd": format_usd(child.cost_usd),
        **({} if child.cost_complete else {"cost_complete": False}),
    }


def _digest(rows: list[dict[str, Any]], room: int) -> str:
    """Counts, then as many previews as fit, failures first."""
    digest: dict[str, Any] = {"total": len(rows), "counts": Counter(row["status"] for row in rows), "previews": []}
    room -= len(_json(digest))
    length = max(40, room // len(rows) // 2)
    for row in sorted(rows, key=lambda row: row["status"] is RunStatus.SUCCEEDED):
        text = row["error"]["message"] if row["error"] else row["output"]
        start = (text if isinstance(text, str) else _json(text))[:length]
        preview = {"index": row["index"], "status": row["status"], "begins": start}
        if (room := room - len(_json(preview).encode()) - 1) < 0:
            break
        digest["previews"].append(preview)
    digest["previews"].sort(key=lambda preview: preview["index"])
    return _json(digest)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
