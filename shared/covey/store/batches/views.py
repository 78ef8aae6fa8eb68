"""Batches as callers see them. A read costs as much as the window is wide, however many rows there are."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Integer, bindparam, case, func, select

from covey.config import Config, ModelConfig
from covey.errors import ConfigError, not_found
from covey.ids import may_be_id
from covey.money import from_nanos
from covey.prices import batch_share
from covey.store import waits
from covey.store.batches.plans import Plan, read_plan
from covey.store.batches.state import COLUMNS, BatchState, Phase
from covey.store.database import Record
from covey.store.sql import Query, among, word
from covey.store.state import SPENDING
from covey.store.store import Store, outlasting
from covey.store.tables import batches, budgets, ledger, runs
from covey.store.tables import waits as wait_rows
from covey.types import Page, RunStatus, Wait, WaitKind
from covey.types.batches import Batch, BatchStatus, Projection

_is_row = runs.c.parent_id.is_(None)
_running, _waiting = (runs.c.status == word(status) for status in (RunStatus.RUNNING, RunStatus.WAITING))
_window = (
    select(
        runs.c.batch_id,
        func.count().filter(_is_row, _running).label("running"),
        func.count().filter(_is_row, _waiting).label("waiting"),
        func.count().filter(_running | runs.c.queued_at.is_not(None)).label("moving"),
        *(func.sum(runs.c[name]).label(f"open_{name}") for name in (*SPENDING, "open_waits")),
    )
    .where(among(runs.c.batch_id, "ids"), runs.c.batch_id.is_not(None), runs.c.finished_at.is_(None))
    .group_by(runs.c.batch_id)
    .subquery()
)
_visible = (batches.c.tenant == bindparam("tenant"), batches.c.phase != word(Phase.LOADING))

_STATE = Query(select(*(batches.c[name] for name in COLUMNS)).where(batches.c.id == bindparam("batch")))
# One statement, so that a run which ends meanwhile is counted once.
_BY_ID = Query(
    select(batches, _window, budgets.c.cap)
    .select_from(
        batches.outerjoin(_window, _window.c.batch_id == batches.c.id).outerjoin(
            budgets, budgets.c.id == batches.c.budget_id
        )
    )
    .where(among(batches.c.id, "ids"), *_visible)
    .order_by(batches.c.id.desc())
)
_PAGE = Query(
    select(batches.c.id)
    .where(*_visible, batches.c.id < bindparam("cursor"))
    .order_by(batches.c.id.desc())
    .limit(bindparam("limit", type_=Integer))
)
_own = wait_rows.alias("own")
_ONE_WAIT_PER_CAUSE = Query(
    select(wait_rows)
    .where(
        wait_rows.c.id.in_(
            select(func.min(_own.c.id))
            .join_from(runs, _own, (_own.c.run_id == runs.c.id) & _own.c.outcome.is_(None))
            .where(runs.c.batch_id == bindparam("batch"), runs.c.finished_at.is_(None))
            .group_by(_own.c.kind, case((_own.c.detail.is_not(None), _own.c.subject)))
        )
    )
    .order_by(wait_rows.c.id)
    .limit(100)
)


_SAVED = Query(
    select(
        func.sum(ledger.c.cost).filter(ledger.c.model.is_(None)),
        func.sum(ledger.c.saved_by_batching),
        func.sum(ledger.c.saved_by_caching),
    ).where(
        ledger.c.run_id.in_(
            select(runs.c.id).where(runs.c.batch_id == bindparam("batch"), runs.c.finished_at.is_not(None))
        )
    )
)


async def read_state(store: Store, batch_id: str) -> BatchState:
    [row] = await store.fetch(_STATE, batch=batch_id)
    return BatchState(*row)


async def read_plan_of(store: Store, batch_id: str) -> Plan:
    return await read_plan(store.fetch, (await outlasting(lambda: read_state(store, batch_id))).plan)


async def get_batch(store: Store, config: Config, tenant: str, batch_id: str) -> Batch:
    for row in await store.fetch(_BY_ID, ids=[batch_id], tenant=tenant) if may_be_id(batch_id) else ():
        return await _present(store, config, row)
    raise not_found("batch", batch_id)


async def list_batches(store: Store, config: Config, tenant: str, limit: int, cursor: str | None) -> Page[Batch]:
    """Newest first."""
    ids = [row[0] for row in await store.fetch(_PAGE, tenant=tenant, cursor=cursor or "~", limit=limit + 1)]
    data = [await _present(store, config, row) for row in await store.fetch(_BY_ID, ids=ids[:limit], tenant=tenant)]
    return Page(data=data, next_cursor=ids[limit - 1] if len(ids) > limit else None)


async def _present(store: Store, config: Config, row: Record) -> Batch:
    batch = BatchState(*(row[name] for name in COLUMNS))
    plan = await read_plan(store.fetch, batch.plan)
    causes = await store.fetch(_ONE_WAIT_PER_CAUSE, batch=batch.id) if row["open_open_waits"] else []
    spent = {name: row[name] + int(row[f"open_{name}"] or 0) for name in SPENDING}
    status = _status(batch, row, open_waits := [waits.view(wait) for wait in causes])
    return Batch.model_validate(
        {
            **dict(row),
            "status": status,
            "pause_reason": batch.pause_code and {"code": batch.pause_code, "message": batch.pause_message},
            **plan.asked.model_dump(include={"agent", "user", "metadata"}),
            "template": plan.asked.input,
            "columns": plan.columns,
            "rows": batch.size,
            "counts": _counts(batch, row["running"] or 0, row["waiting"] or 0),
            "max_concurrency": batch.width,
            "cost_usd": from_nanos(spent["cost"]),
            "cost_complete": not spent["unknown_costs"],
            "budget_usd": row["cap"] and from_nanos(row["cap"]),
            "usage": spent,
            "eta_s": _eta(batch) if status is BatchStatus.RUNNING else None,
            "projection": await _project(store, batch, plan, config)
            if batch.total < batch.size and batch.succeeded
            else None,
            "waits": [wait for wait in open_waits if wait.kind.on_person],
        }
    )


def _status(batch: BatchState, row: Record, open_waits: Sequence[Wait]) -> BatchStatus:
    if batch.phase != Phase.RUNNING:
        return BatchStatus(batch.phase)
    if batch.finished_at is not None:
        return BatchStatus.COMPLETED
    causes = [wait.kind for wait in open_waits if wait.kind is not WaitKind.CHILDREN]
    stuck = causes and not row["moving"] and all(kind.on_person for kind in causes)
    return BatchStatus.WAITING if stuck else BatchStatus.RUNNING


def _counts(batch: BatchState, running: int, waiting: int) -> Mapping[Any, int]:
    counts = {status: getattr(batch, status, 0) for status in RunStatus}
    counts[RunStatus.CANCELLED if batch.phase == Phase.CANCELLED else RunStatus.QUEUED] += batch.pending
    counts[RunStatus.QUEUED] += batch.active - running - waiting
    return counts | {RunStatus.RUNNING: running, RunStatus.WAITING: waiting}


def _eta(batch: BatchState) -> float | None:
    left = (batch.total - batch.done) * _seconds_per_row(batch, time.time())
    return round(left, 1) if batch.ended > batch.old_mark else None


def _seconds_per_row(batch: BatchState, now: float) -> float:
    return max(0, now - batch.old_mark_at) / max(1, batch.ended - batch.old_mark)


async def _project(store: Store, batch: BatchState, plan: Plan, config: Config) -> Projection:
    """The time is that of the narrowest of the window and the model's declared limits."""
    scale, limits = batch.size / batch.done, config.model_named(plan.definition.model or "")
    seconds = [batch.row_seconds / batch.succeeded * math.ceil(batch.size / batch.width)]
    if limits and (limits.max_concurrency or batch.width) < min(batch.width, batch.total):  # It bound the sample too.
        seconds = [batch.size * _seconds_per_row(batch, batch.finished_at or time.time())]
    if limits and limits.rpm:
        seconds.append(batch.model_calls * scale * 60 / limits.rpm)
    if limits and limits.tpm:
        seconds.append((batch.input_tokens + batch.output_tokens) * scale * 60 / limits.tpm)
    if plan.definition.economy:
        seconds = seconds[:1]
    costs = [None] * 3 if batch.unknown_costs else await _costs_by_mode(store, batch, plan, limits)
    paid, live, economy = (None if cost is None else from_nanos(round(cost * scale)) for cost in costs)
    return Projection(cost_usd=paid, live_usd=live, economy_usd=economy, duration_s=round(max(seconds), 1))


async def _costs_by_mode(store: Store, batch: BatchState, plan: Plan, model: ModelConfig | None) -> list[Any]:
    """What the ended rows cost, and would have cost live and in economy mode."""
    [(fees, batching, caching)] = await store.fetch(_SAVED, batch=batch.id)
    if plan.definition.economy:
        return [batch.cost, batch.cost + int(batching or 0), batch.cost]
    share = None
    with suppress(ConfigError):
        calls = max(1, batch.model_calls)
        tokens = batch.input_tokens // calls, batch.output_tokens // calls
        share = batch_share(str(plan.definition.model), model, *tokens) if model else None
    # A provider's batch reads the prompt cache only by luck, so count on none of that.
    listed = batch.cost - int(fees or 0) + int(caching or 0)
    return [batch.cost, batch.cost, None if share is None else listed * float(share) + int(fees or 0)]
