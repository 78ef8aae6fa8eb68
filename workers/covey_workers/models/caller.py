"""A model step: pick the model, record the attempt, make the call, and record how it went."""

import time
from functools import cache

from covey.backend import Backend
from covey.journal import ModelFailed
from covey.money import format_usd, from_nanos
from covey.prices import unpriced_message
from covey.store.claims import OverBudget
from covey.store.ledger import Attempt, CallStatus, Charge, Hold
from covey_workers import observing
from covey_workers.limits.gate import Gates
from covey_workers.limits.traffic import Report
from covey_workers.models import retries
from covey_workers.models.bounds import cost_bound, size_of
from covey_workers.models.catalog import Catalog, Endpoint
from covey_workers.models.failures import Failure, classify
from covey_workers.models.pricing import charge_for
from covey_workers.models.question import Question
from covey_workers.models.request import flaw_of, output_cap, request_reply
from covey_workers.models.turns import take_turn, wait_until
from covey_workers.outcomes import Failed, Parked
from covey_workers.spending import react_to
from covey_workers.stretch import Stretch

_SLOW_SECONDS = 5


class ModelCaller:
    def __init__(self, backend: Backend, worker_id: str) -> None:
        self.catalog = Catalog(backend.config)
        self.gates = Gates(backend, worker_id)
        self._config = backend.config

    async def ask(self, stretch: Stretch, question: Question) -> Failed | Parked | None:
        """Make at most one call. None if the loop can go on."""
        failures = [failure for failure in stretch.history.failures if failure.purpose == question.purpose]
        choice = retries.choose(self._config.fallback_chain(question.model), failures, self.gates.cooling)
        if choice is None:
            return Failed(failures[-1].code, failures[-1].message)
        if choice.not_before > time.time():
            return await wait_until(stretch, choice.not_before)
        endpoint, hold = self.catalog.get(choice.name), Hold()
        size = cache(lambda: size_of(question, endpoint.name, stretch.history.pages))
        if budgets := stretch.recorder.budgets():
            if (bound := cost_bound(size(), endpoint, output_cap(question, endpoint), question.searches)) is None:
                return Failed("unpriced_model", unpriced_message(endpoint.name, question.searches))
            hold = Hold(budgets, bound)
        permit = await take_turn(stretch, self.gates, endpoint.name, size, output_cap(question, endpoint))
        if not callable(permit):
            return permit
        report = Report()
        try:
            attempt = await stretch.recorder.begin_model_call(endpoint.model_id, hold)
            report = Report(tokens=None)
            with observing.model_call(endpoint.model_id, question.purpose):
                report = await self._call(stretch, endpoint, question, attempt)
        except OverBudget as over:
            return react_to(over.shortfall, stretch)
        finally:
            permit(report)
        return None

    async def _call(self, stretch: Stretch, endpoint: Endpoint, question: Question, attempt: Attempt) -> Report:
        recorder, number = stretch.recorder, attempt.number
        began = time.monotonic()
        try:
            reply = await request_reply(stretch, endpoint, question)
        except Exception as error:
            failure, seconds = classify(error, endpoint.config.timeout), time.monotonic() - began
            unknown = failure.maybe_billed
            charge = Charge(number, CallStatus.CUT_OFF, None) if unknown else Charge(number, CallStatus.REFUSED, 0)
            recorder.end_model_call(attempt, charge)
            slow = failure.code == "model_timeout" or seconds > _SLOW_SECONDS
            _record_failure(stretch, endpoint, question.purpose, failure, costly=unknown and slow)
            pause = (failure.retry_after or 0) if failure.code == "rate_limited" else None
            return Report(seconds, None if unknown else (0, 0), pause)
        charge = charge_for(number, reply, endpoint)
        recorder.end_model_call(attempt, charge)
        cost = None if charge.cost is None else format_usd(from_nanos(charge.cost))
        if isinstance(step := flaw_of(reply) or question.read(reply, endpoint.name, cost), Failure):
            _record_failure(stretch, endpoint, question.purpose, step, costly=True)
        else:
            stretch.record(step)
        used = (charge.input_tokens, charge.output_tokens) if charge.input_tokens else None
        return Report(time.monotonic() - began, used)


def _record_failure(stretch: Stretch, endpoint: Endpoint, purpose: str, failure: Failure, *, costly: bool) -> None:
    observing.model_failed(endpoint.model_id, failure.code)
    earlier = [step for step in stretch.history.failures if (step.model, step.purpose) == (endpoint.name, purpose)]
    retry_at = retries.retry_time(failure, costly, earlier, endpoint.config.retry_for)
    stretch.record(ModelFailed(endpoint.name, failure.code, failure.message, time.time(), retry_at, costly, purpose))
