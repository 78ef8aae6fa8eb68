"""Starts a group of subagents and collects how they ended, for a model or for code."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from covey.config import Config
from covey.errors import ApiError, ToolError, invalid
from covey.fields import Count, Duration
from covey.money import format_usd
from covey.store import fanouts, views
from covey.store.store import outlasting
from covey.store.submissions import NewRun
from covey.store.waits import Want
from covey.types import Run, WaitKind
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch

DEFAULT_WIDTH = 16


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tasks: list[Annotated[str, Field(min_length=1)]]
    agent: str | None = None
    model: str | None = None
    context: Literal["fork", "fresh"] | None = None
    forbidden_tools: list[str] | None = None
    max_concurrency: Count | None = None
    timeout: Duration | None = None


def require_depth(stretch: Stretch) -> None:
    if stretch.claim.depth >= stretch.agent.max_depth:
        raise ToolError(f"Subagents may nest only {stretch.agent.max_depth} deep (max_depth). Do the work yourself.")


async def join(
    stretch: Stretch, group_id: str, asked: Arguments, *, can_park: bool = True, must_succeed: bool = False
) -> list[dict[str, Any]] | Parked | ToolError:
    """Call it again with the same id until it no longer parks."""
    store, config, count = stretch.backend.store, stretch.backend.config, len(asked.tasks)
    if not count:
        return []
    named = config.agents.get(asked.agent or "")
    # A caller that waits in memory has `tool_timeout`, and a provider's batch may take a day.
    economy = can_park and (stretch.agent.economy or bool(named and named.economy))
    group = fanouts.FanOut(
        group_id=group_id,
        members=lambda: _plan(stretch, config, asked, economy),
        width=asked.max_concurrency or (count if economy else DEFAULT_WIDTH),
        timeout=asked.timeout,
        tree_limit=stretch.agent.max_subagents,
        must_succeed=must_succeed,
    )
    try:
        if not await fanouts.join_group(store, stretch.claim, group):
            return Parked([Want(WaitKind.CHILDREN, group_id)])
    except ApiError as refused:
        return ToolError(refused.detail)
    members = views.RunFilter(parent_id=stretch.run.id, group_id=group_id)
    children = (await outlasting(lambda: views.list_runs(store, stretch.run.tenant, members, limit=count))).data
    return [_row(index, child) for index, child in enumerate(children)]


def _plan(stretch: Stretch, config: Config, asked: Arguments, economy: bool) -> list[NewRun]:
    parent, run = stretch.agent, stretch.run
    name = asked.agent or run.agent
    fork = asked.context == "fork" or (asked.context is None and name == run.agent)
    queue, timeout, budget = run.queue, None, None
    if name == run.agent:
        # The schema and the goal are for the parent's answer. A fork still sees them, to keep the same instructions.
        base = parent.changed(check_output=False) if fork else parent.changed(output_schema=None, goal=None)
        if parent.entry and asked.agent is None:  # Its model, instructions and tools, in Covey's own loop.
            base = base.changed(entry=None)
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
        # The parent has the last word.
        hooks=[*(hook for hook in base.hooks if hook not in parent.hooks), *parent.hooks],
        skipped_servers=parent.skipped_servers | stretch.history.skipped_servers,
        accounts=parent.accounts | stretch.history.accounts,
        economy=economy,
        max_depth=parent.max_depth,
        max_subagents=parent.max_subagents,
    )
    if not (agent.model or agent.entry):
        raise invalid(f"The agent {name!r} has no model for its subagents. Give it one, or name another agent.")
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
