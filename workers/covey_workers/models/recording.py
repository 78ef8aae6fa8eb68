"""Puts a model's reply or failure into the journal."""

import math
import time

from pydantic_ai.messages import ModelResponse

from covey.journal import ModelFailed
from covey.money import format_usd, from_nanos
from covey_workers import observing
from covey_workers.models import retries
from covey_workers.models.catalog import Endpoint
from covey_workers.models.failures import Failure
from covey_workers.models.question import Question
from covey_workers.models.request import flaw_of
from covey_workers.stretch import Stretch

_BATCHED_TRIES = 5


def record_reply(
    stretch: Stretch, endpoint: Endpoint, question: Question, reply: ModelResponse, nanos: int | None
) -> None:
    cost = None if nanos is None else format_usd(from_nanos(nanos))
    flaw = flaw_of(reply)
    if flaw and question.own and flaw.code == "empty_reply":  # Its agent may take that for an answer.
        flaw = None
    if isinstance(step := flaw or question.read(reply, endpoint.name, cost), Failure):
        record_failure(stretch, endpoint, question.purpose, step, costly=True)
    else:
        stretch.record(step)


def record_failure(stretch: Stretch, endpoint: Endpoint, purpose: str, failure: Failure, *, costly: bool) -> None:
    observing.model_failed(endpoint.model_id, failure.code)
    earlier = [step for step in stretch.history.failures if (step.model, step.purpose) == (endpoint.name, purpose)]
    retry_for = endpoint.config.retry_for
    if purpose in stretch.history.batched:  # One try may take a day, so tries are counted and not timed.
        retry_for = math.inf if len(earlier) + 1 < _BATCHED_TRIES else 0
    retry_at = retries.retry_time(failure, costly, earlier, retry_for)
    stretch.record(ModelFailed(endpoint.name, failure.code, failure.message, time.time(), retry_at, costly, purpose))
