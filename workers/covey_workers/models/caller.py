"""A model step: pick the model, record the attempt, make the call, and record how it went."""

import time
from functools import cache

from covey.backend import Backend
from covey.journal import ModelFailed, ModelReplied
from covey.money import format_usd, from_nanos
from covey.prices import unpriced_message
from covey.store.claims import OverBudget
from covey.store.ledger import Attempt, CallStatus, Charge, Hold
from covey.types import WaitKind
from covey_workers.limits.gate import Gates
from covey_workers.limits.traffic import Report
from covey_workers.models import retries
from covey_workers.models.bounds import cost_bound, size_of
from covey_workers.models.catalog import Catalog, Endpoint
from covey_workers.models.failures import Failure, classify
from covey_workers.models.pricing import charge_for
from covey_workers.models.request import flaw_of, output_cap, request_reply, storable
from covey_workers.models.turns import take_turn, wait_until
from covey_workers.outcomes import Failed, Parked
from covey_workers.spending import react_to
from covey_workers.stretch import Stretch
from covey_workers.tools.toolbox import Toolbox

_SLOW_SECONDS = 5


class ModelCaller:
    def __init__(self, backend: Backend, worker_id: str) -> None:
        self.catalog = Catalog(backend.config)
        self.gates = Gates(backend, worker_id)
        self._config = backend.config

    async def ask(self, stretch: Stretch, toolbox: Toolbox) -> Failed | Parked | None:
        """Make at most one call. None if the loop can go on."""
        failures, agent = stretch.history.failures, stretch.agent
        choice = retries.choose(self._config.fallback_chain(agent.model or ""), failures, self.gates.cooling)
        if choice is None:
            return Failed(failures[-1].code, failures[-1].message)
        if choice.not_before > time.time():
            return await wait_until(stretch, choice.not_before, WaitKind.TIMER)
        endpoint, hold = self.catalog.get(choice.name), Hold()
        size = cache(lambda: size_of(stretch.history, endpoint.name, toolbox.parameters))
        if budgets := stretch.recorder.budgets():
            if (bound := cost_bound(size(), endpoint, output_cap(agent, endpoint), agent.searches)) is None:
                return Failed("unpriced_model", unpriced_message(endpoint.name, agent.searches))
            hold = Hold(budgets, bound)
        permit = await take_turn(stretch, self.gates, endpoint, size)
        if not callable(permit):
            return permit
        report = Report()
        try:
            attempt = await stretch.recorder.begin_model_call(endpoint.model_id, hold)
            report = Report(tokens=None)
            report = await self._call(stretch, endpoint, toolbox, attempt)
        except OverBudget as over:
            return react_to(over.shortfall, stretch)
        finally:
            permit(report)
        return None

    async def _call(self, stretch: Stretch, endpoint: Endpoint, toolbox: Toolbox, attempt: Attempt) -> Report:
        recorder, number = stretch.recorder, attempt.number
        began = time.monotonic()
        try:
            reply = await request_reply(stretch, endpoint, toolbox.parameters)
        except Exception as error:
            failure, seconds = classify(error, endpoint.config.timeout), time.monotonic() - began
            unknown = failure.maybe_billed
            charge = Charge(number, CallStatus.CUT_OFF, None) if unknown else Charge(number, CallStatus.REFUSED, 0)
            recorder.end_model_call(attempt, charge)
            slow = failure.code == "model_timeout" or seconds > _SLOW_SECONDS
            _record_failure(stretch, endpoint, failure, costly=unknown and slow)
            pause = (failure.retry_after or 0) if failure.code == "rate_limited" else None
            return Report(seconds, None if unknown else (0, 0), pause)
        charge = charge_for(number, reply, endpoint)
        recorder.end_model_call(attempt, charge)
        if flaw := flaw_of(reply):
            _record_failure(stretch, endpoint, flaw, costly=True)
        else:
            cost = None if charge.cost is None else format_usd(from_nanos(charge.cost))
            stretch.record(ModelReplied(stretch.history.turn + 1, endpoint.name, storable(reply), cost))
        used = (charge.input_tokens, charge.output_tokens) if charge.input_tokens else None
        return Report(time.monotonic() - began, used)


def _record_failure(stretch: Stretch, endpoint: Endpoint, failure: Failure, *, costly: bool) -> None:
    earlier = [step for step in stretch.history.failures if step.model == endpoint.name]
    retry_at = retries.retry_time(failure, costly, earlier, endpoint.config.retry_for)
    stretch.record(ModelFailed(endpoint.name, failure.code, failure.message, time.time(), retry_at, costly))
