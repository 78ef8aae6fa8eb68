"""A run's conversation, folded from its journal. Live steps and replayed ones take the same path."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolReturnPart,
    UserPromptPart,
)

from covey import journal
from covey.ids import call_id
from covey.store.database import Record

REPLY = TypeAdapter(ModelResponse)


@dataclass
class Call:
    id: str
    provider_id: str
    name: str
    arguments: str | dict[str, Any] | None
    cut_off: bool
    """The reply hit the token cap here, so the arguments may be a fragment even if they parse."""
    started: bool = False
    result: journal.ToolFinished | None = None


FORK_NOTICE = (
    "You are now a subagent, forked from the conversation above. Other subagents are doing the rest of the work. "
    "Do only the task in the next message, and reply with its result."
)
_FREE_FORMAT = " The JSON Schema in the instructions does not apply to you."


class History:
    def __init__(
        self, run_id: str, prompt: str, files: Sequence[Record], forked_from: "History | None", free_format: bool
    ) -> None:
        self._run_id = run_id
        earlier = [*forked_from.messages, user_message(FORK_NOTICE + _FREE_FORMAT * free_format)] if forked_from else []
        self.messages: list[ModelMessage] = [*earlier, user_message(prompt, files)]
        self.pages: dict[str, int] = (forked_from.pages if forked_from else {}) | {f["id"]: f["pages"] for f in files}
        self.authors: list[str] = [*(forked_from.authors if forked_from else ()), run_id]
        """The runs whose steps are in these messages."""
        self.turn = 0
        self.calls: dict[str, Call] = {}
        """Those of the last reply, until all of them have a result."""
        self.answer: ModelResponse | None = None
        """The last reply, if it called no tool."""
        self.failures: list[journal.ModelFailed] = []
        self.server_failures: list[journal.ServerFailed] = []
        self.deferred: journal.ModelDeferred | None = None
        """All three since the last reply."""
        self.budget_wait_ends: float | None = None
        self.skipped_servers: dict[str, str] = {}
        self.measured: dict[str, tuple[int, int]] = dict(forked_from.measured) if forked_from else {}
        """By model: how many of the messages it was last sent, and the tokens that it counted in that request."""
        self.has_images: bool = forked_from is not None and forked_from.has_images
        self.has_searches: bool = forked_from is not None and forked_from.has_searches
        # These two start over when a person retries the run.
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
            case journal.ModelDeferred():
                self.deferred = step
            case journal.ServerFailed():
                self.server_failures.append(step)
            case journal.BudgetExhausted():
                self.budget_wait_ends = step.expires_at
            case journal.ServerSkipped():
                self.skipped_servers[step.server] = step.reason
            case journal.ToolStarted() | journal.ToolParked():
                self.calls[step.call_id].started = isinstance(step, journal.ToolStarted)
            case journal.ToolFinished():
                self.calls[step.call_id].result = step
                self.has_images |= bool(step.images)
                self._close_turn_if_complete()
            case journal.AnswerRejected():
                self.messages.append(user_message(step.feedback))
                self.answer = None
                self.repairs_used += 1
            case journal.RunRetried():
                if self.answer is not None:
                    self.messages.pop()  # The answer that failed the run.
                self.answer, self.turns_used, self.repairs_used = None, 0, 0
                self._forget_troubles()

    def _forget_troubles(self) -> None:
        self.failures, self.server_failures, self.budget_wait_ends, self.deferred = [], [], None, None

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
        self.messages.append(ModelRequest([_returned(c, c.result) for c in self.calls.values() if c.result]))
        self.calls = {}


def user_message(text: str, files: Sequence[Record] = ()) -> ModelRequest:
    attached = [BinaryContent(file["content"], media_type=file["media_type"], identifier=file["id"]) for file in files]
    return ModelRequest([UserPromptPart([*attached, text] if attached else text)])


def _returned(call: Call, result: journal.ToolFinished) -> ToolReturnPart:
    images = [BinaryContent(base64.b64decode(data), media_type=media_type) for media_type, data in result.images]
    content: Any = [result.content, *images] if images else result.content
    return ToolReturnPart(call.name, content, call.provider_id, outcome="failed" if result.is_error else "success")
