"""Collects what a run does, so that each commit carries everything that is ready."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from covey.backend import Backend
from covey.journal import Note, Step
from covey.money import to_nanos
from covey.redaction import redact
from covey.signals import Topic
from covey.store import claims
from covey.store.budgets import Ref
from covey.store.claims import Claim, Progress
from covey.store.ledger import Attempt, Batched, CallStatus, Charge, Hold
from covey.text import dump, load, scrub
from covey_workers import observing

_MAX_EVENT_BYTES = 65_536


class Recorder:
    def __init__(self, backend: Backend, claim: Claim) -> None:
        self._backend = backend
        self._claim = claim
        self._loop = asyncio.get_running_loop()
        self._numbers = itertools.count(1)
        self._seq = claim.seq
        self.progress = Progress()
        self.ended = False
        self.budgets: Callable[[], Sequence[Ref]] = tuple
        """The run's budgets as of now."""

    def note(self, step: Step) -> None:
        self.progress.notes.append(step.note())

    def take(self) -> Progress:
        progress, self.progress = self.progress, Progress()
        return progress

    async def commit(self) -> None:
        """Returns once everything noted so far is durable. Raises `Fenced` if the run is no longer ours."""
        progress = self.take()
        try:
            self._seq = await claims.commit_progress(self._backend.store, self._claim, progress)
        except (claims.Fenced, claims.OverBudget):
            raise
        except Exception:
            self.progress.charges += progress.charges  # What was paid stays on record, even if the step cannot.
            raise

    async def commit_notes(self) -> None:
        """Before something that may take long, so that finished steps do not wait for it."""
        if self.progress.notes:
            await self.commit()

    async def begin_model_call(self, model: str, hold: Hold, batched: Batched | None = None) -> Attempt:
        """Commit, with a ledger row for the call that follows. Raises `OverBudget` if the hold does not fit."""
        self.progress.attempt = attempt = Attempt(next(self._numbers), model, hold, batched)
        await self.commit()
        return attempt

    def end_model_call(self, attempt: Attempt, charge: Charge) -> None:
        self.progress.charges.append(replace(charge, hold=attempt.hold, model=attempt.model))
        observing.model_charged(charge)

    async def prepay(self, usd: Decimal) -> Charge:
        """Charge a fee before what it pays for. Raises `OverBudget` if it does not fit."""
        fee = self._fee(usd)
        await claims.commit_progress(self._backend.store, self._claim, Progress(attempt=fee))
        return fee

    def refund(self, fee: Charge) -> None:
        self._send(Progress(charges=[replace(fee, number=next(self._numbers), cost=-(fee.cost or 0))]))

    def _fee(self, usd: Decimal) -> Charge:
        return Charge(next(self._numbers), CallStatus.FEE, to_nanos(usd), hold=Hold(self.budgets()))

    def show(self, kind: str, data: dict[str, Any]) -> None:
        """An event for those who follow the run now. It is not stored."""
        event = {"run_id": self._claim.run_id, "after": self._seq, "type": kind, "data": data, "at": time.time()}
        if not self.ended:
            self._backend.signals.send(Topic.PROGRESS, {"transient": event})

    # The two methods of `covey.tools.Sink`. A tool may call them from its thread, even after the run has ended.

    def emit(self, name: str, data: dict[str, Any], persist: bool) -> None:
        text = redact(dump(scrub(data)))
        if len(text.encode()) > _MAX_EVENT_BYTES:
            raise ValueError(f"An event's data must be at most {_MAX_EVENT_BYTES} bytes of JSON.")
        if persist:
            self._send(Progress(notes=[Note(name, text)]))
        else:
            self._loop.call_soon_threadsafe(self.show, name, load(text))

    def add_cost(self, usd: Decimal) -> None:
        self._send(Progress(charges=[self._fee(usd)]))

    def add_unknown_cost(self) -> None:
        """For a model call that was made out of Covey's reach."""
        self._send(Progress(charges=[Charge(next(self._numbers), CallStatus.FEE, None)]))

    def _send(self, progress: Progress) -> None:
        self._loop.call_soon_threadsafe(claims.send_progress, self._backend.store, self._claim, progress)
