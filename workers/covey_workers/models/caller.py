"""A model step: pick the model, record the attempt, make the call, and record how it went."""

import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from pydantic_ai.models.batch import BatchRequest

from covey.backend import Backend
from covey.prices import unpriced_message
from covey.store.claims import OverBudget
from covey.store.ledger import Attempt, CallStatus, Charge, Hold
from covey_workers import observing
from covey_workers.economy.asking import GONE, collect, is_for_batch, submit
from covey_workers.economy.clock import Clock
from covey_workers.limits.gate import Gates
from covey_workers.limits.traffic import Report
from covey_workers.models import retries
from covey_workers.models.bounds import Size, cost_bound, size_of
from covey_workers.models.caching import Marker
from covey_workers.models.catalog import Catalog, Endpoint
from covey_workers.models.failures import classify
from covey_workers.models.pricing import charge_for
from covey_workers.models.question import Question
from covey_workers.models.recording import record_failure, record_reply
from covey_workers.models.request import compose, output_cap, request_reply
from covey_workers.models.turns import take_turn, wait_until
from covey_workers.models.warming import Warmer
from covey_workers.outcomes import Failed, Parked
from covey_workers.spending import react_to
from covey_workers.stretch import Stretch

_SLOW_SECONDS = 5


class _Live(NamedTuple):
    endpoint: Endpoint
    question: Question
    request: BatchRequest
    hold: Hold
    size: Callable[[], Size]


class ModelCaller:
    def __init__(self, backend: Backend, worker_id: str) -> None:
        self.catalog = Catalog(backend.config)
        self.gates = Gates(backend, worker_id)
        self._config = backend.config
        self._marker, self._warmer, self._clock = Marker(), Warmer(backend.store), Clock(backend)

    async def ask(self, stretch: Stretch, question: Question) -> Failed | Parked | None:
        """Make at most one call. None if the loop can go on."""
        if sent := stretch.history.batched.get(question.purpose):
            outcome = await collect(stretch, self.catalog.get(sent.model), question, sent)
            if outcome is not GONE:
                return outcome
        own = question.own and question.own.endpoint
        failures = [failure for failure in stretch.history.failures if failure.purpose == question.purpose]
        chain = [own.name] if own else self._config.fallback_chain(question.model)
        choice = retries.choose(chain, failures, self.gates.cooling)
        if choice is None:
            return Failed(failures[-1].code, failures[-1].message)
        if choice.not_before > time.time():
            return await wait_until(stretch, choice.not_before)
        endpoint, live_at = own or self.catalog.get(choice.name), None
        if batched := stretch.agent.economy and is_for_batch(endpoint, question):
            live_at = await self._clock.live_at(stretch, endpoint)
            batched = live_at is None or live_at > time.time()
        size, hold = cache(lambda: size_of(question, endpoint.name, stretch.history.pages)), Hold()
        if budgets := stretch.recorder.budgets():
            bound = cost_bound(size(), endpoint, output_cap(question, endpoint), question.searches, batched=batched)
            if bound is None:
                return Failed("unpriced_model", unpriced_message(endpoint.name, question.searches))
            hold = Hold(budgets, bound)
        marks = await self._marker.marks(stretch, endpoint, question, batched=batched)
        request = compose(stretch, endpoint, question, marks)
        try:
            if batched:
                return await submit(stretch, endpoint, question, request, hold, live_at)
            return await self._ask_live(stretch, _Live(endpoint, question, request, hold, size), marks.cold_prefix)
        except OverBudget as over:
            return react_to(over.shortfall, stretch)

    async def _ask_live(self, stretch: Stretch, call: _Live, cold_prefix: str | None) -> Parked | None:
        endpoint, report = call.endpoint, Report()
        if isinstance(first := cold_prefix is not None and await self._warmer.goes_first(cold_prefix), Parked):
            return first
        try:
            permit = await take_turn(stretch, self.gates, endpoint.name, call.size, output_cap(call.question, endpoint))
            if not callable(permit):
                return permit
            try:
                attempt = await stretch.recorder.begin_model_call(endpoint.model_id, call.hold)
                report = Report(tokens=None)
                with observing.model_call(endpoint.model_id, call.question.purpose):
                    report = await _call(stretch, call, attempt)
            finally:
                permit(report)
        finally:
            if first:
                self._warmer.done(str(cold_prefix), written=report.seconds is not None and report.tokens != (0, 0))
        return None


async def _call(stretch: Stretch, call: _Live, attempt: Attempt) -> Report:
    endpoint, question, recorder, number = call.endpoint, call.question, stretch.recorder, attempt.number
    began = time.monotonic()
    try:
        reply = await request_reply(stretch, endpoint, question, call.request)
    except Exception as error:
        failure, seconds = classify(error, endpoint.config.timeout), time.monotonic() - began
        unknown = failure.maybe_billed
        charge = Charge(number, CallStatus.CUT_OFF, None) if unknown else Charge(number, CallStatus.REFUSED, 0)
        recorder.end_model_call(attempt, charge)
        slow = failure.code == "model_timeout" or seconds > _SLOW_SECONDS
        record_failure(stretch, endpoint, question.purpose, failure, costly=unknown and slow)
        pause = (failure.retry_after or 0) if failure.code == "rate_limited" else None
        return Report(seconds, None if unknown else (0, 0), pause)
    charge = charge_for(number, reply, endpoint)
    recorder.end_model_call(attempt, charge)
    record_reply(stretch, endpoint, question, reply, charge.cost)
    used = (charge.input_tokens, charge.output_tokens) if charge.input_tokens else None
    return Report(time.monotonic() - began, used)
