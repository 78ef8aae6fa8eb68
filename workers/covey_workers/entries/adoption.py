"""Makes every pydantic-ai agent that runs under an entry durable, with no change to it.

The library has no way to give a capability to agents that one has no reference to, such as those that a tool delegates
to. So `Agent.iter`, through which every run begins, is wrapped. Outside an entry it does as before.
"""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from itertools import takewhile
from typing import Any

import pydantic_ai.models
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, UsageLimits
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset

from covey.tools import Context
from covey_workers.entries.flow import Flow, current_flow
from covey_workers.entries.own_models import durable, is_metered
from covey_workers.entries.own_tools import DurableTools, ask_for_approvals
from covey_workers.models.caller import ModelCaller
from covey_workers.stretch import Stretch

_caller: ContextVar[ModelCaller | None] = ContextVar("caller", default=None)


def adopt_agents(models: ModelCaller) -> None:
    """In this task, and in those that it starts."""
    _wrap_library()
    _caller.set(models)


async def run_agent(agent: AbstractAgent[Any, Any], stretch: Stretch, models: ModelCaller, context: Context) -> Any:
    asked: Any = stretch.history.prompt[-1]
    earlier = list(takewhile(lambda message: message is not asked, stretch.history.messages))
    result = await agent.run(
        asked.parts[0].content,
        message_history=earlier or None,
        model=models.catalog.get(stretch.agent.model).model if stretch.agent.model else None,
        deps=context if agent.deps_type is Context else None,
        usage_limits=UsageLimits(request_limit=stretch.agent.max_turns),
        infer_name=False,
        # Given a history, the library takes the system prompt to be in it.
        capabilities=[ReinjectSystemPrompt()] if earlier else None,
    )
    return result.output


@dataclass
class _Durable(AbstractCapability[Any]):
    flow: Flow
    models: ModelCaller
    key: str

    def get_wrapper_model(self, model: Model) -> Model:
        return durable(model, self.flow, self.models, self.key)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return DurableTools(toolset, self.flow, self.key)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        return await ask_for_approvals(self.flow, self.key, requests)


class _Watch:
    """Stands in for the library's switch, which every model reads before a request."""

    def __bool__(self) -> bool:
        if (flow := current_flow.get()) and _caller.get() and not is_metered.get():
            flow.stretch.recorder.add_unknown_cost()
        return True


@cache
def _wrap_library() -> None:
    plain = Agent.iter

    @wraps(plain)
    def iterate(agent: Agent[Any, Any], user_prompt: Any = None, **options: Any) -> Any:
        flow, models = current_flow.get(), _caller.get()
        # Nothing of ours can be awaited from another thread's loop.
        if flow and models and flow.loop is asyncio._get_running_loop():
            key = flow.key_for(["agent", user_prompt])
            options["capabilities"] = [*(options.get("capabilities") or ()), _Durable(flow, models, key)]
            if (given := flow.stretch.agent.model) and agent.model is None and options.get("model") is None:
                options["model"] = models.catalog.get(given).model
        return plain(agent, user_prompt, **options)

    Agent.iter = iterate  # type: ignore[method-assign,assignment]
    if pydantic_ai.models.ALLOW_MODEL_REQUESTS:
        pydantic_ai.models.ALLOW_MODEL_REQUESTS = _Watch()  # type: ignore[assignment]
