"""A run's conversation, folded from its journal. Live steps and replayed ones take the same path."""

import base64
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
)

from covey import journal
from covey.hooks import Rollback
from covey.ids import call_id
from covey.store.database import Record
from covey_workers.entries.steplog import StepLog

REPLY = TypeAdapter(ModelResponse)


@dataclass
class Call:
    id: str
    provider_id: str
    name: str
    arguments: str | dict[str, Any] | None
    cut_off: bool
    """The reply hit the token cap here, so the arguments may be a fragment even if they parse."""
    review: journal.ToolReviewed | None = None
    started: bool = False
    noted: Any = None
    result: journal.ToolFinished | None = None


_SUMMARY = "The earlier part of this conversation has been replaced by these notes on it:\n\n"
_NOT_RUN = "The run ended before this call was made, so the tool did not run."
_CUT_SHORT = "The run ended while this call was under way. It may or may not have taken effect."


class History:
    def __init__(
        self, run_id: str, prompt: str, files: Sequence[Record], earlier: "History | None", notice: str | None = None
    ) -> None:
        """`earlier` is the run that it was forked from, or that came before it in its session."""
        self._run_id = run_id
        self.prompt = [*[user_message(notice or "")] * bool(notice), user_message(prompt, files)]
        self._summary: ModelMessage | None = earlier._summary if earlier else None
        self.messages: list[ModelMessage] = [*(earlier.messages if earlier else ()), *self.prompt]
        self.attached = files
        self.pages: dict[str, int] = (earlier.pages if earlier else {}) | {file["id"]: file["pages"] for file in files}
        self.authors: list[str] = [*(earlier.authors if earlier else ()), run_id]
        """The runs whose steps are in these messages."""
        self.was_compacted = False
        self.last_call: journal.ModelReplied | None = None
        """On a fork point: the call that read this very history."""
        self._inherited_call = earlier and earlier.last_call
        self.turn = 0
        self.calls: dict[str, Call] = {}
        """Those of the last reply, until all of them have a result."""
        self.answer: ModelResponse | None = None
        """The last reply, if it called no tool."""
        self.failures: list[journal.ModelFailed] = []
        self.server_failures: list[journal.ServerFailed] = []
        self.deferred: dict[str, float] = {}
        """By model, the run's turn. All three since the last reply."""
        self.batched: dict[str, journal.ModelBatched] = {}
        """By purpose, the calls that have gone to a batch API."""
        self.budget_wait_ends: float | None = None
        self.skipped_servers: dict[str, str] = {}
        self.accounts: dict[str, str] = {}
        self.measured: dict[str, tuple[int, int]] = dict(earlier.measured) if earlier else {}
        """By model: how many of the messages it was last sent, and the tokens that it counted in that request."""
        self.has_images: bool = earlier is not None and earlier.has_images
        self.has_searches: bool = earlier is not None and earlier.has_searches
        self.judgement: journal.GoalJudged | None = None
        """Of `answer`."""
        self.answers: dict[str, journal.WaitAnswered] = {}
        """What people have said, by the subject of the wait."""
        self.steps = StepLog()
        self._own_calls: dict[str, Call] = {}
        self.hooked_turn = 0
        self.rollbacks: list[Rollback] = []
        """Those that the hooks have not heard of."""
        self.turn_under_way = 1
        # These three start over when a person retries the run.
        self.goal_checks = 0
        self.turns_used = 0
        self.repairs_used = 0

    def apply(self, step: journal.Step) -> None:
        match step:
            case journal.ModelReplied():
                reply = REPLY.validate_python(step.reply)
                if reply.usage.input_tokens > 0 and not reply.usage.unmeasured_requests:
                    self.measured[step.model] = (len(self.messages), reply.usage.input_tokens)
                self._take_reply(reply)
            case journal.ModelFailed():
                self.failures.append(step)
                self.batched.pop(step.purpose, None)
                if step.purpose == "turn":
                    self._roll_back("model_failed")
            case journal.RunRequeued(reason="worker_lost"):
                self._roll_back("worker_lost")
            case journal.HooksCalled():
                self.hooked_turn, self.rollbacks = step.turn, []
            case journal.HistoryCompacted():
                self._compact(step)
            case journal.GoalJudged():
                self.judgement = step
                self.goal_checks += 1
                self._forget_troubles()
            case journal.WaitAnswered():
                self.answers[step.subject] = step
            case journal.ToolReviewed():
                self.call(step.call_id).review = step
            case journal.ToolNoted():
                self.call(step.call_id).noted = step.state
            case journal.AccountBound():
                self.accounts[step.server] = step.account
            case journal.ModelBatched():
                self.batched[step.purpose] = step
            case journal.StepStarted():
                self.steps.apply(step)
            case journal.StepFinished():
                self._finish_step(step)
            case journal.EntryEnded(answer=None):
                self.steps.fatal = step.raised_by
            case journal.EntryEnded():
                self.messages.append(ModelResponse([TextPart(step.answer or "")]))
            case journal.ModelDeferred():
                self.deferred[step.model] = step.until
            case journal.ServerFailed():
                self.server_failures.append(step)
            case journal.BudgetExhausted():
                self.budget_wait_ends = step.expires_at
            case journal.ServerSkipped():
                self.skipped_servers[step.server] = step.reason
            case journal.ToolStarted() | journal.ToolParked():
                self.call(step.call_id).started = isinstance(step, journal.ToolStarted)
            case journal.ToolFinished():
                self.calls[step.call_id].result = step
                self.has_images |= bool(step.images)
                self._close_turn_if_complete()
            case journal.AnswerRejected():
                self.messages.append(user_message(step.feedback))
                self.answer, self.judgement, self.turn_under_way = None, None, self.turn + 1
                self.repairs_used += step.repair
            case journal.RunRetried():
                self._roll_back("retried")
                self.steps.forget_last_failures()
                if self.answer is not None:
                    self.messages.pop()  # The answer that failed the run.
                self.answer, self.judgement = None, None
                self.turns_used = self.repairs_used = self.goal_checks = 0
                batched = self.batched  # They may still be answered, and would then be paid for twice.
                self._forget_troubles()
                self.batched = batched

    def call(self, call_id: str) -> Call:
        """One of the last reply, or one that the user's own pydantic-ai agent makes."""
        return self.calls.get(call_id) or self._own_calls.setdefault(call_id, Call(call_id, "", "", None, False))

    def close(self) -> None:
        """Make the messages of a run that has ended fit to be continued, wherever it stopped."""
        for call in self.calls.values():
            content = _CUT_SHORT if call.started else _NOT_RUN
            call.result = call.result or journal.ToolFinished(call.id, call.name, content, is_error=True)
        if self.calls:
            self.messages.append(self._results())
        while isinstance(last := self.messages[-1], ModelResponse) and (last.state == "suspended" or not last.text):
            self.messages.pop()

    def prefix_is_cached(self, model: str, seconds: float) -> bool:
        """Whether the parent sent this model what it shares with this fork, no longer ago than that."""
        if not self._inherited_call or self._inherited_call.model != model:
            return False
        reply = REPLY.validate_python(self._inherited_call.reply)
        was_cached = reply.usage.cache_read_tokens or reply.usage.cache_write_tokens
        return bool(was_cached) and time.time() - (reply.request_timestamp or reply.timestamp).timestamp() < seconds

    def outlasts_summary(self, message: ModelMessage) -> bool:
        """A new summary does not free its room."""
        return any(message is kept for kept in (self._summary, *self.prompt))

    def _finish_step(self, step: journal.StepFinished) -> None:
        self.steps.apply(step)

        if step.what == "model":
            self.failures = [failure for failure in self.failures if failure.purpose != step.key]
            self.batched.pop(step.key, None)
            self.budget_wait_ends = None
            if not self.steps.model_calls:
                self.deferred = {}

    def _compact(self, step: journal.HistoryCompacted) -> None:
        tail = self.messages[max(0, len(self.messages) - step.kept) :]
        self._summary = user_message(_SUMMARY + step.summary)
        self.was_compacted = True
        self.messages = [self._summary, *(own for own in self.prompt if not any(own is m for m in tail)), *tail]
        self.measured = {}
        self._forget_troubles()

    def _roll_back(self, reason: Any) -> None:
        self.rollbacks.append(Rollback(reason, self._run_id, self.turn_under_way))

    def _forget_troubles(self) -> None:
        self.failures, self.server_failures, self.budget_wait_ends, self.deferred = [], [], None, {}
        self.batched = {}

    def _take_reply(self, reply: ModelResponse) -> None:
        self.messages.append(reply)
        self.turn += 1
        self.turns_used += 1
        self._forget_troubles()
        parts = reply.tool_calls
        self.has_searches |= bool(reply.native_tool_calls)
        for index, part in enumerate(parts):
            cut_off = reply.finish_reason == "length" and index == len(parts) - 1
            call = Call(call_id(self._run_id, self.turn, index), part.tool_call_id, part.tool_name, part.args, cut_off)
            self.calls[call.id] = call
        # A provider may suspend a long turn of searches. It goes on when it is sent its reply back.
        self.answer = None if parts or reply.state == "suspended" else reply

    def _close_turn_if_complete(self) -> None:
        if any(call.result is None for call in self.calls.values()):
            return
        self.messages.append(self._results())
        self.calls, self.turn_under_way = {}, self.turn + 1

    def _results(self) -> ModelRequest:
        return ModelRequest([_returned(call, call.result) for call in self.calls.values() if call.result])


def user_message(text: str, files: Sequence[Record] = ()) -> ModelRequest:
    attached = [BinaryContent(file["content"], media_type=file["media_type"], identifier=file["id"]) for file in files]
    return ModelRequest([UserPromptPart([*attached, text] if attached else text)])


def _returned(call: Call, result: journal.ToolFinished) -> ToolReturnPart:
    images = [BinaryContent(base64.b64decode(data), media_type=media_type) for media_type, data in result.images]
    content: Any = [result.content, *images] if images else result.content
    return ToolReturnPart(call.name, content, call.provider_id, outcome="failed" if result.is_error else "success")
