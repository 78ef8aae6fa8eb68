"""When a run with `finish_by` must stop waiting for batches."""

import time

from covey.backend import Backend
from covey.store.batches.state import BatchState
from covey.store.batches.views import read_state
from covey.store.store import outlasting
from covey_workers.memo import Memo
from covey_workers.models.catalog import Endpoint
from covey_workers.stretch import Stretch

_CALLS_PER_ROW, _TOKENS_PER_CALL, _SECONDS_PER_CALL = 3, 2000, 10
"""Assumed until a row has ended."""


class Clock:
    def __init__(self, backend: Backend) -> None:
        self._store = backend.store
        self._batches: Memo[BatchState] = Memo(100)

    async def live_at(self, stretch: Stretch, endpoint: Endpoint) -> float | None:
        """`finish_margin` before, and earlier by what the model's limits would make of the rest of its batch."""
        run, limits = stretch.run, endpoint.config
        if run.finish_by is None:
            return None
        live_at = run.finish_by - stretch.agent.finish_margin
        if not (run.batch_id and (limits.rpm or limits.tpm or limits.max_concurrency)):
            return live_at
        batch = await self._batches.get(
            (run.batch_id, time.time() // 5), lambda: outlasting(lambda: read_state(self._store, str(run.batch_id)))
        )
        calls = max(1, batch.model_calls / batch.done) if batch.done else _CALLS_PER_ROW
        tokens = (
            (batch.input_tokens + batch.output_tokens) / batch.model_calls if batch.model_calls else _TOKENS_PER_CALL
        )
        limited = [(60, limits.rpm), (60 * tokens, limits.tpm), (_SECONDS_PER_CALL, limits.max_concurrency)]
        return live_at - (batch.total - batch.done) * calls * max(need / limit for need, limit in limited if limit)
