"""One request to a model, streamed only if the run's caller asked for that."""

import asyncio
from contextlib import closing
from typing import Any, cast

from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.batch import BatchRequest
from pydantic_ai.settings import ModelSettings

from covey.text import scrub
from covey_workers.models.caching import Marks
from covey_workers.models.catalog import Endpoint
from covey_workers.models.deltas import Deltas
from covey_workers.models.failures import BrokenStream, Failure
from covey_workers.models.question import TURN, Question
from covey_workers.models.search import with_search
from covey_workers.models.shortcuts import tools_are_ours
from covey_workers.stretch import Stretch

GARBLED = Failure("garbled_stream", "A streamed tool call lost its arguments.", transient=True, maybe_billed=True)
"""After this, the turn is asked for again without streaming."""


def output_cap(question: Question, endpoint: Endpoint) -> int:
    return min(question.max_output, int(endpoint.settings.get("max_tokens", question.max_output)))


def compose(stretch: Stretch, endpoint: Endpoint, question: Question, marks: Marks) -> BatchRequest:
    """The same for a live call and for a batched one."""
    parameters, messages, cap = question.parameters, marks.messages, output_cap(question, endpoint)
    tools_are_ours.set(question.own is None)
    if question.own:
        settings = {**endpoint.settings, **question.own.settings, "max_retries": 0}
        if stretch.recorder.budgets():
            settings["max_tokens"] = cap
    else:
        settings = {"cache": marks.setting, **endpoint.settings, "max_tokens": cap}
        parameters = with_search(question.searches, endpoint, parameters, settings)
        # This makes other providers' searches readable, and puts notes in place of images that the model cannot take.
        if stretch.history.has_images or stretch.history.has_searches:
            messages = endpoint.model.prepare_messages(messages, parameters)
    typed = cast(ModelSettings, settings)
    return BatchRequest(custom_id="", messages=messages, model_settings=typed, model_request_parameters=parameters)


async def request_reply(
    stretch: Stretch, endpoint: Endpoint, question: Question, request: BatchRequest
) -> ModelResponse:
    options = {**vars(request), "model": endpoint.model}
    del options["custom_id"]
    streamed = (
        (question.purpose == TURN or question.own)
        and stretch.run.stream
        and all(failure.code != GARBLED.code for failure in stretch.history.failures)
    )
    async with asyncio.timeout(endpoint.config.timeout):
        reply = await (_stream(stretch, options) if streamed else model_request(**options))
    # Some servers give no reason for ending, or call every Responses reply "completed" (llama.cpp does).
    cap = (request.model_settings or {}).get("max_tokens")
    if cap and _stated_ending(reply) in (None, "completed") and reply.usage.output_tokens >= cap:
        reply.finish_reason = "length"
    return reply


async def _stream(stretch: Stretch, options: dict[str, Any]) -> ModelResponse:
    async with model_request_stream(**options) as stream:
        with closing(Deltas(lambda text: stretch.recorder.show("model.delta", {"text": scrub(text)}))) as deltas:
            async for event in stream:
                match event:
                    case (
                        PartStartEvent(part=TextPart(content=text))
                        | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                    ) if text:
                        deltas.add(text)
        reply = stream.get()
    # For a stream that just stops, the library makes up the finish reason "stop".
    if reply.state not in ("complete", "suspended") or (
        _stated_ending(reply) is None and reply.usage.unmeasured_requests
    ):
        raise BrokenStream("the stream ended before the reply did")
    return reply


def _stated_ending(reply: ModelResponse) -> object:
    return (reply.provider_details or {}).get("finish_reason")


def flaw_of(reply: ModelResponse) -> Failure | None:
    """Why a reply that was paid for cannot be used, if it cannot."""
    if reply.finish_reason == "error":
        return Failure("model_unavailable", "The provider broke off its reply with an error.", True, True)
    if reply.state == "suspended":
        return None
    if not (reply.tool_calls or (reply.text or "").strip() or reply.finish_reason in ("length", "content_filter")):
        return Failure("empty_reply", "The model's reply was empty.", True, True)
    # llama.cpp streams a Responses call with no item id, and the library then drops the call's arguments.
    if _stated_ending(reply) == "completed" and any(call.args == "" and call.id is None for call in reply.tool_calls):
        return GARBLED
    return None
