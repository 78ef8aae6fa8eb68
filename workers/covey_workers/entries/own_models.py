"""The model calls of a user's pydantic-ai agent, as steps that pass Covey's limits, budgets and ledger."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import FallbackExceptionGroup, ModelAPIError
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.settings import ModelSettings

from covey import redaction
from covey.fields import WEB_SEARCH, matches
from covey.journal import StepFinished
from covey_workers.entries.flow import Flow, Op
from covey_workers.history import REPLY
from covey_workers.models.caller import ModelCaller
from covey_workers.models.question import OwnCall, Question, storable
from covey_workers.outcomes import Failed, Parked

is_metered: ContextVar[bool] = ContextVar("is_metered", default=False)
_NOT_THE_MODELS = ("budget_exceeded", "unpriced_model")


class ModelGaveUp(ModelAPIError):
    """After Covey's own retries and fallbacks."""

    failure_code = "model_error"


def durable(model: Model, flow: Flow, models: ModelCaller, agent_key: str, *, is_last: bool = True) -> Model:
    """Each model of a `FallbackModel` on its own, since each has its own limits and price."""
    if not isinstance(model, FallbackModel):
        return _DurableModel(model, flow, models, agent_key, is_last)
    # A copy for each keeps what `fallback_on` says of replies. The journal does not keep the exceptions that it names.
    members = [copy(model) for _ in model.models]
    for member, own in zip(members, model.models, strict=True):
        member.models = [durable(own, flow, models, agent_key, is_last=is_last and member is members[-1])]
    return FallbackModel(*members, fallback_on=(ModelAPIError, FallbackExceptionGroup))


class _DurableModel(WrapperModel):
    def __init__(self, wrapped: Model, flow: Flow, models: ModelCaller, agent_key: str, retries: bool) -> None:
        super().__init__(wrapped)
        self._flow, self._models, self._agent_key, self._retries = flow, models, agent_key, retries
        key = getattr(getattr(wrapped.provider, "client", None), "api_key", None)
        if isinstance(key, str):
            redaction.remember(key)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        flow, stretch = self._flow, self._flow.stretch

        async def action(op: Op) -> Parked | Failed | None:
            question = self._question(op, messages, model_settings or {}, model_request_parameters)
            metered = is_metered.set(True)
            try:
                while op.step.key not in stretch.history.steps.finished:
                    for failure in () if self._retries else stretch.history.failures:
                        if failure.purpose == op.step.key:
                            raise self._gave_up(failure.code, failure.message)
                    stop = await flow.ours(self._models.ask(stretch, question))
                    if isinstance(stop, Failed) and stop.code not in _NOT_THE_MODELS:
                        raise self._gave_up(stop.code, stop.message)
                    if stop:
                        return stop
            finally:
                is_metered.reset(metered)
            return None

        answer = await flow.perform("model", "model", None, action, after=self._agent_key)
        return REPLY.validate_python(answer["reply"])

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        """The agent gets a reply's events only once the reply is durable."""
        reply = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(reply, model_request_parameters=model_request_parameters, replay_events=True)

    def _gave_up(self, code: str, message: str) -> ModelGaveUp:
        (error := ModelGaveUp(self.model_name, message)).failure_code = code
        return error

    def _question(
        self, op: Op, messages: list[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
    ) -> Question:
        agent, step = self._flow.stretch.agent, op.step

        def read(reply: ModelResponse, model: str, cost: str | None) -> StepFinished:
            return StepFinished(
                step.key, step.what, step.name, {"model": model, "cost_usd": cost, "reply": storable(reply)}
            )

        others = [tool for tool in parameters.native_tools if not isinstance(tool, WebSearchTool)]
        if matches([WEB_SEARCH], [*agent.forbidden_tools, *agent.approve]):
            parameters = replace(parameters, native_tools=others)
        searches = agent.max_searches * (len(others) < len(parameters.native_tools))
        name, endpoint = self._models.catalog.place(self.wrapped, agent.model)
        if agent.economy and name in self._flow.stretch.backend.config.models:
            endpoint = None  # The worker that submits the batch has only the alias.
        own = OwnCall({**(self.wrapped.settings or {}), **settings}, endpoint, op.can_park)
        most = own.settings.get("max_tokens") or agent.max_output_tokens
        return Question(step.key, name, messages, parameters, read, most, searches=searches, own=own)
