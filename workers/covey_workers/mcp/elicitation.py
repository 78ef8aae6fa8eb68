"""A server's requests for input. Each becomes an input wait, and the call is made again with the answers."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from mcp import MCPError
from mcp import types as mcp_types
from pydantic import BaseModel, ValidationError

from covey.errors import ToolError
from covey.fields import is_url
from covey.journal import WaitAnswered
from covey.redaction import redact
from covey.text import digest_of, dump, scrub
from covey_workers.asking import answer_to
from covey_workers.history import Call
from covey_workers.mcp.delivery import Delivery
from covey_workers.mcp.troubles import without_token
from covey_workers.outcomes import Parked
from covey_workers.remote.notes import recall, remember
from covey_workers.remote.schemas import checkable
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Result

_MAX_ROUNDS = 10
_MAX_QUESTIONS = 10
_MAX_BYTES = 256 * 1024
_NOTE = "elicitation"
_EXPIRED = (
    "The answer came after the server had forgotten this call, so the call was not completed. "
    "If you make it again, the user is asked again."
)


class Question(BaseModel):
    message: str
    form: dict[str, Any] | None = None
    url: str | None = None


class Asked(BaseModel):
    questions: dict[str, Question] = {}
    state: str | None = None
    takes_answers: bool = True
    """False on revision 2025-11-25, where the call is simply made again once its pages have been visited."""
    expired: bool = False
    """The server has refused the state that it was sent."""


class Reply(NamedTuple):
    answers: mcp_types.InputResponses | None = None
    state: str | None = None


class _Progress(BaseModel):
    asked: Asked = Asked()
    round: int = 0
    """Since the call last began. The same question in the same round is not put to the person twice."""
    sent: int = 0


def asked_in(result: mcp_types.InputRequiredResult, delivery: Delivery) -> Asked:
    questions = {}
    for key, request in (result.input_requests or {}).items():
        if not isinstance(request, mcp_types.ElicitRequest):
            raise ToolError(
                f"The server asked for {request.method}, which is not supported, so the call has no result."
            )
        questions[key] = _question(request.params, delivery)
    return Asked(questions=questions, state=result.request_state)


def asked_by(error: MCPError, reply: Reply, delivery: Delivery) -> Asked | None:
    if error.code == mcp_types.URL_ELICITATION_REQUIRED:
        try:
            pages = mcp_types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
        except ValidationError:
            return None
        questions = {str(index): _question(page, delivery) for index, page in enumerate(pages)}
        return Asked(questions=questions, takes_answers=False) if pages else None
    about_state = "requeststate" in f"{error.message} {error.data}".lower().replace("_", "").replace(" ", "")
    return Asked(expired=True) if reply.state and error.code == mcp_types.INVALID_PARAMS and about_state else None


def _question(params: mcp_types.ElicitRequestParams, delivery: Delivery) -> Question:
    if isinstance(params, mcp_types.ElicitRequestURLParams):
        asked: dict[str, Any] = {"url": params.url}
    else:
        form = checkable({**params.requested_schema, "type": "object"})
        asked = {"form": {**form, "additionalProperties": False}}
    shown = redact(without_token(dump(scrub({"message": params.message, **asked})), delivery))
    return Question.model_validate_json(shown)


class Dialogue:
    def __init__(self, stretch: Stretch, call: Call, server: str, *, may_ask: bool, repeatable: bool) -> None:
        self._stretch = stretch
        self._call = call
        self._server = server
        self._may_ask = may_ask
        self._repeatable = repeatable

    async def hold(self, send: Callable[[Reply], Awaitable[Result | Asked]]) -> Result | Parked:
        progress = _Progress.model_validate(recall(self._stretch, self._call, _NOTE) or {})
        while progress.sent < _MAX_ROUNDS:
            if not isinstance(reply := self._reply(progress), Reply):
                return reply
            if isinstance(outcome := await send(reply), Result):
                return outcome
            # To begin again would repeat whatever the tool did before it asked.
            if outcome.expired and not self._repeatable:
                return Result(_EXPIRED, is_error=True)
            if len(outcome.questions) > _MAX_QUESTIONS or len(outcome.model_dump_json()) > _MAX_BYTES:
                return Result("The server asked for too much input at once, so the call has no result.", is_error=True)
            progress = _Progress(
                asked=outcome, round=0 if outcome.expired else progress.round + 1, sent=progress.sent + 1
            )
            remember(self._stretch, self._call, _NOTE, progress.model_dump(exclude_defaults=True))
            if not (outcome.questions or outcome.expired):  # It is still at work.
                await asyncio.sleep(0.05 * progress.round)
        return Result(f"The server still wanted input after {_MAX_ROUNDS} rounds, so the call has no result.", True)

    def _reply(self, progress: _Progress) -> Reply | Parked | Result:
        asked = progress.asked
        heard = {key: self._ask(progress.round, key, question) for key, question in asked.questions.items()}
        answers = {
            key: _response(asked.questions[key], said) for key, said in heard.items() if not isinstance(said, Parked)
        }
        if not asked.takes_answers and any(answer.action != "accept" for answer in answers.values()):
            reasons = [said.reason for said in heard.values() if isinstance(said, WaitAnswered) and said.reason]
            refusal = "The server needs the user to visit a page. That was declined, so the tool did not run."
            return Result(" ".join([refusal, *reasons]), is_error=True)
        if wants := [want for said in heard.values() if isinstance(said, Parked) for want in said.wants]:
            return Parked(wants)
        return Reply({**answers} or None, asked.state) if asked.takes_answers else Reply()

    def _ask(self, number: int, key: str, question: Question) -> WaitAnswered | Parked | None:
        """None if it cannot be put to a person."""
        if not (self._may_ask and (question.url is None or is_url(question.url, "https", "http"))):
            return None
        subject = f"{self._call.id} {number} {digest_of(key + question.model_dump_json())}"
        detail = {"server": self._server, "call_id": self._call.id, "tool": self._call.name, "url": question.url}
        return answer_to(self._stretch, subject, question.message, question.form, **detail)


def _response(question: Question, said: WaitAnswered | None) -> mcp_types.ElicitResult:
    if said is None or said.action != "answer":
        return mcp_types.ElicitResult(action="decline")
    try:
        return mcp_types.ElicitResult(action="accept", content=said.value if question.form else None)
    except ValidationError:  # The form asked for nested values, which the protocol cannot carry.
        return mcp_types.ElicitResult(action="cancel")
