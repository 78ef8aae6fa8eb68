"""A model step: pick the model, record the attempt, make the call, and record how it went."""

import asyncio
import time

from covey.backend import Backend
from covey.journal import ModelFailed, ModelReplied
from covey.money import format_usd, from_nanos
from covey.prices import unpriced_message
from covey.store.claims import OverBudget
from covey.store.ledger import Attempt, CallStatus, Charge, Hold
from covey.store.waits import Want
from covey.types import WaitKind
from covey_workers.models import retries
from covey_workers.models.bounds import cost_bound
from covey_workers.models.catalog import Catalog, Endpoint
from covey_workers.models.failures import Failure, classify
from covey_workers.models.pricing import charge_for
from covey_workers.models.request import flaw_of, output_cap, request_reply, storable
from covey_workers.outcomes import Failed, Parked
from covey_workers.spending import react_to
from covey_workers.stretch import Stretch
from covey_workers.tools.toolbox import Toolbox

_SLOW_SECONDS = 5


class ModelCaller:
    def __init__(self, backend: Backend) -> None:
        self.catalog = Catalog(backend.config)
        self._config = backend.config
        self._cooling = retries.Cooling(backend.signals)

    async def ask(self, stretch: Stretch, toolbox: Toolbox) -> Failed | Parked | None:
        """Make at most one call. None if the loop can go on."""
        failures = stretch.history.failures
        choice = retries.choose(self._config.fallback_chain(stretch.agent.model or ""), failures, self._cooling.until)
        if choice is None:
            return Failed(failures[-1].code, failures[-1].message)
        delay = choice.not_before - time.time()
        if delay > retries.LONGEST_SLEEP:
            return Parked([Want(WaitKind.TIMER, str(choice.not_before), choice.not_before)])
        if delay > 0:
            await stretch.recorder.commit()
            await asyncio.sleep(delay)
            return None
        endpoint, hold = self.catalog.get(choice.name), Hold()
        if budgets := stretch.recorder.budgets():
            bound = cost_bound(stretch.history, endpoint, toolbox.parameters, output_cap(stretch.agent, endpoint))
            if bound is None:
                return Failed("unpriced_model", unpriced_message(endpoint.name))
            hold = Hold(budgets, bound)
        try:
            attempt = await stretch.recorder.begin_model_call(endpoint.model_id, hold)
        except OverBudget as over:
            return react_to(over.shortfall, stretch)
        await self._call(stretch, endpoint, toolbox, attempt)
        return None

    async def _call(self, stretch: Stretch, endpoint: Endpoint, toolbox: Toolbox, attempt: Attempt) -> None:
        recorder, number = stretch.recorder, attempt.number
        began = time.monotonic()
        try:
            reply = await request_reply(stretch, endpoint, toolbox.parameters)
        except Exception as error:
            failure = classify(error, endpoint.config.timeout)
            unknown = failure.maybe_billed
            charge = Charge(number, CallStatus.CUT_OFF, None) if unknown else Charge(number, CallStatus.REFUSED, 0)
            recorder.end_model_call(attempt, charge)
            slow = failure.code == "model_timeout" or time.monotonic() - began > _SLOW_SECONDS
            return self._record_failure(stretch, endpoint, failure, costly=unknown and slow)
        charge = charge_for(number, reply, endpoint.config.price)
        recorder.end_model_call(attempt, charge)
        if flaw := flaw_of(reply):
            return self._record_failure(stretch, endpoint, flaw, costly=True)
        cost = None if charge.cost is None else format_usd(from_nanos(charge.cost))
        return stretch.record(ModelReplied(stretch.history.turn + 1, endpoint.name, storable(reply), cost))

    def _record_failure(self, stretch: Stretch, endpoint: Endpoint, failure: Failure, *, costly: bool) -> None:
        if failure.code == "rate_limited" and failure.retry_after:
            self._cooling.start(endpoint.name, failure.retry_after)
        earlier = [step for step in stretch.history.failures if step.model == endpoint.name]
        retry_at = retries.retry_time(failure, costly, earlier, endpoint.config.retry_for)
        stretch.record(ModelFailed(endpoint.name, failure.code, failure.message, time.time(), retry_at, costly))
