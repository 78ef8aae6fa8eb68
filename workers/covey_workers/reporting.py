"""The span and the log lines of one stretch of a run."""

import logging
import time
from contextlib import ExitStack

from covey import logs, tracing
from covey.store.claims import Claim
from covey.store.replay import Assignment
from covey_workers.outcomes import Failed, Finished, HandedBack, Outcome, Parked, TimedOut

log = logging.getLogger(__name__)

_WORDS = {Finished: "succeeded", Failed: "failed", Parked: "waiting", TimedOut: "timed_out", HandedBack: "handed_back"}


class Report:
    def __init__(self, stack: ExitStack, claim: Claim) -> None:
        self._stack = stack
        self._claim = claim
        self._began = time.monotonic()
        self._subject = stack.enter_context(logs.about(run_id=claim.run_id))

    def identify(self, run: Assignment) -> None:
        """Once the run has been read. Its span lasts from here until the stack is left."""
        place = {"parent_id": run.parent_id, "batch_id": run.batch_id, "session_id": run.session_id}
        self._subject.update(place, tenant=run.tenant, agent=run.agent)
        if tracing.tracer:
            attributes = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": run.agent,
                "covey.run.id": run.id,
                "covey.run.epoch": self._claim.epoch,
                "covey.tenant": run.tenant,
                "covey.queue": run.queue,
                **{f"covey.run.{name}": value for name, value in place.items()},
            }
            self._stack.enter_context(tracing.continuing(run.trace, seed=self._claim.root_id))
            self._stack.enter_context(tracing.span(f"invoke_agent {run.agent}", "CONSUMER", attributes))
            self._subject["trace_id"] = tracing.trace_id()

    def stored(self, outcome: Outcome) -> None:
        # A failure's message may quote the model or the input, so only its code is reported.
        code = outcome.code if isinstance(outcome, Failed) else "timeout" if isinstance(outcome, TimedOut) else None
        self._end(next(word for kind, word in _WORDS.items() if isinstance(outcome, kind)), code)

    def declined(self, problem: str) -> None:
        log.warning("This worker cannot run it, and hands it back: %s", problem)
        self._end("declined")

    def fenced(self) -> None:
        self._end("fenced")

    def _end(self, outcome: str, code: str | None = None) -> None:
        tracing.annotate({"covey.outcome": outcome}, error=code)
        if (logger := log if code else logs.activity).isEnabledFor(logging.INFO):
            fields = {"outcome": outcome, "code": code, "seconds": round(time.monotonic() - self._began, 3)}
            logger.info("Run %s%s", outcome, f": {code}" if code else "", extra={"covey": fields})
