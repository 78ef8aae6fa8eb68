"""Marks for the provider's cache what will be read again, and only that, since writing costs more than plain input."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_ai.messages import CachePoint, ModelMessage, ModelRequest, UserPromptPart

from covey.store.batches.views import read_plan_of
from covey.text import digest_of, dump
from covey_workers.history import user_message
from covey_workers.memo import Memo
from covey_workers.models.bounds import size_of
from covey_workers.models.catalog import Endpoint
from covey_workers.models.question import TURN, Question
from covey_workers.stretch import Stretch

_SHORTEST_CACHED = 4000
"""In characters. No provider caches fewer than about a thousand tokens."""
_WORTH_A_WAIT = 2000
_KEPT = 300


class Marks(NamedTuple):
    setting: Any
    messages: list[ModelMessage]
    cold_prefix: str | None = None
    """Names a long prefix that this call's siblings share, and that may not be cached yet."""


class Marker:
    def __init__(self) -> None:
        self._last_sent: dict[tuple[str, str], float] = {}
        self._leads: Memo[str] = Memo(200)

    async def marks(self, stretch: Stretch, endpoint: Endpoint, question: Question, *, batched: bool) -> Marks:
        run, agent, history, messages = stretch.run, stretch.agent, stretch.history, list(question.messages)
        if question.purpose != TURN or not endpoint.caches:
            return Marks(_nothing(endpoint), messages)
        has_siblings = bool(run.batch_id or run.parent_id)
        # By a batched call's next turn, the cache has long forgotten this one.
        turn_follows = question.parameters.function_tools and history.turns_used + 1 < agent.max_turns
        goes_on = not batched and bool(turn_follows or run.session_position or agent.goal)
        repeats = goes_on or has_siblings or (not batched and self._was_just_sent(endpoint, stretch))
        setting = True if goes_on else {"messages": False} if repeats else _nothing(endpoint)
        if not has_siblings:
            return Marks(setting, messages)
        at, shared = await self._shared_text(stretch, messages)
        prefix = [*messages[:at], user_message(shared)]
        if shared and endpoint.model.profile.get("supports_cache") and endpoint.settings.get("cache") is not False:
            messages[at] = _marked(messages[at], len(shared))
        if batched or history.turn or history.prefix_is_cached(endpoint.name, _KEPT - 60):
            return Marks(setting, messages)
        if size_of(replace(question, messages=prefix), None, history.pages).likely_tokens < _WORTH_A_WAIT:
            return Marks(setting, messages)
        fork = [run.parent_id, run.fork_turn] if run.fork_turn else None
        return Marks(setting, messages, digest_of(dump([run.tenant, endpoint.name, agent.digest, fork, shared])))

    def _was_just_sent(self, endpoint: Endpoint, stretch: Stretch) -> bool:
        """An agent that has been asked twice within the cache's memory is likely to be asked again."""
        if len(self._last_sent) > 10_000:
            self._last_sent.clear()
        key, now = (endpoint.name, stretch.agent.digest), time.time()
        before, self._last_sent[key] = self._last_sent.get(key, 0), now
        return now - before < _KEPT

    async def _shared_text(self, stretch: Stretch, messages: list[ModelMessage]) -> tuple[int, str]:
        """The message in which a run begins to differ from its siblings, and the text of it that they share."""
        run, (first, *_) = stretch.run, stretch.history.prompt
        at = next((index for index, message in enumerate(messages) if message is first), None)
        if at is None or not isinstance(text := _content(first), str) or stretch.history.was_compacted:
            return 0, ""
        if run.fork_turn:
            return at, text
        if run.parent_id or len(text) < _SHORTEST_CACHED:
            return 0, ""

        async def lead() -> str:
            return (await read_plan_of(stretch.backend.store, str(run.batch_id))).template.lead

        # A retry may have changed the template, so the memory is short.
        shared = await self._leads.get((run.batch_id, time.time() // 5), lead)
        return at, shared if len(shared) >= _SHORTEST_CACHED and text.startswith(shared) else ""


def _nothing(endpoint: Endpoint) -> Any:
    # Told nothing, OpenAI writes the whole prompt.
    return {"messages": False} if endpoint.model.profile.get("openai_supports_prompt_cache_breakpoints") else False


def _content(message: ModelMessage) -> object:
    return getattr(message.parts[0], "content", None)


def _marked(message: ModelMessage, length: int) -> ModelRequest:
    text = str(_content(message))
    if not text[length:].strip():  # Anthropic refuses a block of nothing but white space.
        length = len(text)
    return ModelRequest([UserPromptPart([text[:length], CachePoint(), *filter(None, [text[length:]])])])
