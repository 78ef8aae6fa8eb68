"""The body of the Celery task: claim a run, advance it, and store how that ended."""

import asyncio
import logging
import time
from contextlib import ExitStack

from covey import metrics
from covey.backend import Backend
from covey.errors import ConfigError
from covey.redaction import describe, diagnostic
from covey.signals import Topic
from covey.store import claims, declines, files, parking, replay
from covey.store.claims import Claim, Fenced, Progress
from covey.store.leases import Registration
from covey.store.store import outlasting
from covey.text import dump
from covey.types import RunError
from covey_workers.loop import advance
from covey_workers.models.caller import ModelCaller
from covey_workers.outcomes import Failed, Finished, HandedBack, Outcome, Parked, TimedOut
from covey_workers.recorder import Recorder
from covey_workers.reporting import Report
from covey_workers.restore import Restorer
from covey_workers.slots import Slots
from covey_workers.spending import budgets_of
from covey_workers.stretch import Stretch
from covey_workers.tools.toolbox import Toolboxes

log = logging.getLogger(__name__)


class _Unfit(Failed):
    """This worker lacks something that the run names."""


class Executor:
    def __init__(self, backend: Backend, worker: Registration) -> None:
        self.models = ModelCaller(backend, worker.id)
        self.toolboxes = Toolboxes(backend)
        self.held: dict[tuple[str, int], asyncio.Timeout] = {}
        """By run and epoch, the timer whose expiry stops the stretch."""
        self._backend = backend
        self._worker = worker
        self.slots = Slots(worker.concurrency)
        self._restorer = Restorer(backend.store)
        self._draining = asyncio.Event()
        self._busy: set[asyncio.Task[object]] = set()
        backend.signals.listen(Topic.FENCED, lambda epochs: self.interrupt(list(epochs.items())))

    async def execute(self, run_id: str) -> None:
        # Celery's prefetch count does not bound us: it starts from zero again after a reconnect.
        async with self.slots.take():
            if self._draining.is_set():
                return
            if task := asyncio.current_task():
                self._busy.add(task)
                task.add_done_callback(self._busy.discard)
            if claim := await claims.claim_run(self._backend.store, run_id, self._worker.id):
                with ExitStack() as stack:
                    recorder, report = Recorder(self._backend, claim), Report(stack, claim)
                    outcome = await self._stretch(claim, recorder, report)
                    recorder.ended = True
                    try:
                        await self._conclude(claim, recorder.take(), outcome, report)
                    except Fenced:
                        report.fenced()

    def interrupt(self, holds: list[tuple[str, int]]) -> None:
        for hold in holds:
            if (timer := self.held.get(hold)) and not timer.expired():
                timer.reschedule(0)

    async def drain(self, timeout: float, hurry: asyncio.Event) -> None:
        """Let the steps in flight finish, within the timeout, and queue their runs again."""
        self._draining.set()
        deadline = time.monotonic() + timeout
        while self._busy and time.monotonic() < deadline and not hurry.is_set():
            await asyncio.wait(self._busy, timeout=0.1)
        self.interrupt(list(self.held))
        if self._busy:
            await asyncio.wait(self._busy, timeout=3)

    async def _stretch(self, claim: Claim, recorder: Recorder, report: Report) -> Outcome:
        try:
            async with asyncio.timeout(claim.deadline and claim.deadline - time.time()) as timer:
                self.held[claim.run_id, claim.epoch] = timer
                run = await outlasting(lambda: replay.read_assignment(self._backend.store, claim.run_id))
                report.identify(run)
                stretch = await outlasting(lambda: self._restore(claim, run, recorder))
                return await advance(stretch, self.models, self.toolboxes, self._draining)
        except Fenced:
            return HandedBack()
        except ConfigError as error:
            return _Unfit("config_error", diagnostic(str(error)))
        except files.Missing as error:
            return Failed("file_missing", error.detail)
        except Exception as error:
            if timer.expired():  # The loop's timers are only as exact as a millisecond.
                return TimedOut() if claim.deadline and claim.deadline < time.time() + 0.01 else HandedBack()
            log.exception("Run %s failed inside Covey", claim.run_id)
            return Failed("internal_error", describe(error))
        finally:
            del self.held[claim.run_id, claim.epoch]

    async def _restore(self, claim: Claim, run: replay.Assignment, recorder: Recorder) -> Stretch:
        recorder.budgets = lambda: budgets_of(self._backend.config, run)
        agent = await self._restorer.definition(run.definition)
        for server in agent.servers:
            if server not in self._backend.config.mcp:
                raise ConfigError(f"There is no MCP server {server!r} in this worker's covey.toml.")
        history = await self._restorer.history(run, has_steps=claim.epoch > 1)
        return Stretch(self._backend, claim, run, agent, history, recorder)

    async def _conclude(self, claim: Claim, progress: Progress, outcome: Outcome, report: Report) -> None:
        try:
            return await self._store_outcome(claim, progress, outcome, report)
        except Fenced:
            raise
        except Exception as error:
            log.exception("Could not store the last step of run %s", claim.run_id)
            failure = Failed("internal_error", f"Its last step could not be stored: {describe(error)}")
        # Whatever the database refused, the run must end: first with its costs, then with nothing.
        try:
            await self._store_outcome(claim, Progress(charges=progress.charges), failure, report)
        except Exception:
            await self._store_outcome(claim, Progress(), failure, report)

    async def _store_outcome(self, claim: Claim, progress: Progress, outcome: Outcome, report: Report) -> None:
        store, settings = self._backend.store, self._backend.settings
        match outcome:
            case _Unfit(code, message):
                patience = settings.hand_back_seconds if settings.cluster else 0  # Embedded mode has no other worker.
                error = RunError(code=code, message=message)
                if await declines.decline_run(store, claim, progress, self._worker.name, error, patience):
                    return report.declined(message)
                outcome = Failed(code, message)
            case Finished(output):
                await claims.finish_run(store, claim, progress, output=dump(output))
            case Failed(code, message, output):
                error = RunError(code=code, message=message)
                await claims.finish_run(
                    store, claim, progress, output=None if output is None else dump(output), error=error
                )
            case Parked(wants):
                await parking.park_run(store, claim, progress, wants)
            case TimedOut():
                await claims.time_out_run(store, claim, progress)
            case HandedBack():
                await claims.hand_back_run(store, claim, progress)
                metrics.HAND_BACKS.add("drain")
        return report.stored(outcome)
