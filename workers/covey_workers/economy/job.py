"""One provider's batch, from its submission to its results."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.exceptions import ModelHTTPError, UserError
from pydantic_ai.models.batch import Batch, BatchResult, EncodedBatchRequest

from covey.errors import ConfigError
from covey.redaction import diagnostic
from covey.store.database import Record
from covey.store.economy import calls, jobs
from covey.store.economy.calls import CHUNK, Ending
from covey.store.store import Store, outlasting
from covey_workers.economy.listing import batches_between, failed_as_a_whole
from covey_workers.economy.results import ASK_AGAIN, UNRUN, ending_of, failed
from covey_workers.models.catalog import Endpoint
from covey_workers.models.failures import Failure, classify

log = logging.getLogger(__name__)

_HANDLE = TypeAdapter(Batch)
_FIRST_POLL, _LONGEST_PAUSE, _LOOK_EVERY = 2, 120, 5
_SETTLES_WITHIN = 10
"""After that, a request from a worker that has died is no longer on its way into the provider's list."""
_CLOCK_ERROR = 300
_GIVEN_UP_AFTER = 4 * 86_400
"""Providers end a batch within a day or two."""
UNSERVED_FOR = 600
"""After that, a model that this worker lacks is taken to be missing from all."""
_LOST = "The provider's batch could not be found again, and may have been billed: "


class Job:
    """`row` is as this worker took it. What changes in it is written back when the worker lets go."""

    def __init__(self, store: Store, endpoint: Callable[[], Endpoint], row: dict[str, Any]) -> None:
        self._store, self._endpoint, self._row, self._id = store, endpoint, row, row["id"]

    async def submit(self) -> None:
        sent, model = await self._calls(), self._endpoint().model
        requests = []
        for start in range(0, len(sent), CHUNK):
            bodies = await outlasting(partial(jobs.bodies_of, self._store, chunk := sent[start : start + CHUNK]))
            requests += [EncodedBatchRequest(custom_id=c["id"], group=c["client"], body=bodies[c["id"]]) for c in chunk]
        try:
            async with asyncio.timeout(3600):
                handle = await model.batch_create(requests)
        except UserError:  # They were encoded for another key or endpoint.
            return await self._end(lambda _: ASK_AGAIN)
        except Exception as error:
            return await self._refused(error)
        if not await self._record(handle):
            log.warning("The provider's batch %s was created after it had been given up. Cancelling it.", handle.id)
            await calls.charge_again(self._store, sent)
            await model.batch_cancel(handle)
        return None

    async def look(self) -> None:
        row = self._row
        try:
            async with asyncio.timeout(3600):
                await (self._follow(_HANDLE.validate_json(row["handle"])) if row["handle"] else self._find())
        except Exception as error:
            if isinstance(error, ConfigError) and time.time() < row["poll_at"] + UNSERVED_FOR:
                return  # It is for the workers that have this model.
            failure = classify(error, 3600)
            log.warning("Could not look at a batch of the model %s: %s", row["model"], failure.message)
            if not isinstance(error, ConfigError):
                self._back_off()
            # A key or a gateway may be mended, and the results wait for weeks. To give up is to pay again.
            if time.time() > row["created_at"] + _GIVEN_UP_AFTER:
                await self._give_up(failure)

    def due_at(self) -> float:
        return float(min(time.time() + _LOOK_EVERY, max(time.time() + 1, self._row["poll_at"])))

    async def _give_up(self, cause: Failure) -> None:
        await self._end(lambda _: failed(Failure("batch_lost", _LOST + cause.message, True, True), billed=True))

    async def _refused(self, error: Exception) -> None:
        failure, count, status = classify(error, 3600), self._row["count"], getattr(error, "status_code", 0)
        log.warning("Could not submit a batch to the model %s: %s", self._row["model"], failure.message)
        if failure.maybe_billed or status >= 500 or status == 408:
            return None  # It may exist. The next look finds out.
        if failure.code in ("model_rejected", "context_window") and count > 1:  # Too large, or one request is bad.
            return await jobs.put_back(self._store, self._id, (count + 1) // 2, 0)
        if failure.transient:
            return await self._again(failure, failure.retry_after)
        return await self._end(lambda _: failed(failure))

    async def _again(self, failure: Failure, delay: float | None = None) -> None:
        """None of it was sent. Its calls are gathered anew, for as long as a live call would be retried."""
        if not (waiting := await self._calls()):
            return await jobs.close_job(self._store, self._id)
        waited = time.time() - min(call["created_at"] for call in waiting)
        if waited > self._endpoint().config.retry_for:
            return await self._end(lambda _: failed(failure))
        delay = max(min(delay or 0, 3600), min(_LONGEST_PAUSE, waited / 4))
        return await jobs.put_back(self._store, self._id, waiting[0]["most"], delay, unless_sent=True)

    async def _follow(self, handle: Batch) -> None:
        row, model = self._row, self._endpoint().model
        # The calls that are still wanted lose nothing but time: those that have run come back, and the others go again.
        if not row["cancelled"] and 2 * await jobs.count_unwanted(self._store, self._id) >= row["count"]:
            if (handle := await model.batch_status(handle)).status == "in_progress":
                await model.batch_cancel(handle)
            row["cancelled"], row["poll_at"] = True, 0
        if time.time() < row["poll_at"]:
            return
        self._back_off()
        if (handle := await model.batch_status(handle)).status == "ended":
            await self._collect(handle)

    def _back_off(self) -> None:
        pause = min(_LONGEST_PAUSE, max(_FIRST_POLL, (time.time() - self._row["created_at"]) / 4))
        self._row["poll_at"] = time.time() + (min(pause, 10) if self._row["cancelled"] else pause)

    async def _collect(self, handle: Batch) -> None:
        endpoint, results = self._endpoint(), {}
        missing = ASK_AGAIN if self._row["cancelled"] else failed(UNRUN)
        if await self._met_token_limit(errors := (handle.provider_details or {}).get("errors", [])):
            return
        try:
            results = {result.custom_id: result for result in await endpoint.model.batch_results(handle)}
        except ModelHTTPError as error:
            if not await failed_as_a_whole(endpoint.model, handle.id):
                raise
            missing = missing if error.status_code in (499, 504) else failed(classify(error, 0))
        blamed = {error["line"] for error in errors if error.get("line")}
        lines = {request_id: line for line, request_id in enumerate(sorted(results), 1)}

        def ending(call: Record) -> Ending:
            if (result := results.get(call["id"])) is None or result.status == "canceled":
                return missing
            # OpenAI runs nothing of a file in which one line is bad.
            innocent = blamed and result.status == "errored" and lines[call["id"]] not in blamed
            return ASK_AGAIN if innocent else ending_of(endpoint, result)

        await self._end(ending)

    async def _met_token_limit(self, errors: list[dict[str, Any]]) -> bool:
        """OpenAI limits the tokens that wait in all of an organisation's batches, and says so only afterwards."""
        row = self._row
        if not any(error.get("code") == "token_limit_exceeded" for error in errors):
            return False
        if await jobs.others_are_open(self._store, self._id, row["model"]):
            await jobs.put_back(self._store, self._id, row["count"], min(_LONGEST_PAUSE, 5 + row["count"] / 20))
        elif row["count"] > 1:
            await jobs.put_back(self._store, self._id, (row["count"] + 1) // 2, 0)
        else:
            await self._end(lambda _: failed(Failure("rate_limited", diagnostic(str(errors)), True, False, 600)))
        return True

    async def _find(self) -> None:
        """The answer to its submission was lost. No provider takes an idempotency key for a batch, or shows what is
        in one before it ends. So each batch that could be this one is waited for, and known by its requests' ids."""
        row, model, began = self._row, self._endpoint().model, time.time()
        row["lost_at"] = row["lost_at"] or began
        if began < row["poll_at"]:
            return None
        self._back_off()
        try:
            listed = await batches_between(model, row["created_at"] - _CLOCK_ERROR, row["lost_at"] + _CLOCK_ERROR)
        except Exception as error:
            if not _is_absent(error):
                raise
            return await self._give_up(classify(error, 0))
        taken = await jobs.known_among(self._store, [each.id for each in listed])
        ours, undecided = {call["id"] for call in await self._calls()}, began < row["lost_at"] + _SETTLES_WITHIN
        for each in listed:
            if each.id in taken or each.requests not in (0, row["count"]):
                continue
            names = {"model_name": model.model_name, "provider_name": model.system, "group": row["client"]}
            created_at = datetime.fromtimestamp(each.created_at, UTC)
            guess = Batch(id=each.id, status="in_progress", created_at=created_at, request_count=row["count"], **names)
            if (handle := await model.batch_status(guess)).status != "ended":
                undecided = True
            elif ours & {result.custom_id for result in await self._results_if_any(handle)}:
                return await self._collect(handle) if await self._record(handle) else None
        if not undecided:
            await self._again(Failure("model_unavailable", "The provider did not take the batch.", True, False))
        return None

    async def _results_if_any(self, handle: Batch) -> Sequence[BatchResult]:
        model = self._endpoint().model
        try:
            return await model.batch_results(handle)
        except Exception as error:
            # Another program may have deleted its results.
            if _is_absent(error) or await failed_as_a_whole(model, handle.id):
                return ()
            raise

    async def _record(self, handle: Batch) -> bool:
        self._row["poll_at"] = time.time() + _FIRST_POLL
        return await jobs.record_handle(self._store, self._id, handle.id, _HANDLE.dump_json(handle).decode())

    async def _calls(self) -> Sequence[Record]:
        return await outlasting(lambda: jobs.calls_of(self._store, self._id))

    async def _end(self, ending: Callable[[Record], Ending]) -> None:
        waiting = await self._calls()
        for start in range(0, len(waiting), CHUNK):
            await calls.settle_calls(self._store, [(call, ending(call)) for call in waiting[start : start + CHUNK]])
        await jobs.close_job(self._store, self._id)


def _is_absent(error: Exception) -> bool:
    return getattr(error, "status_code", getattr(error, "code", None)) in (404, 405, 410, 501)
